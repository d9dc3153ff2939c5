"""`doctor` chooses HIP_FORCE_DEV_KERNARG, and later runs have it. The shim's clock is scripted."""

import json
import re

import pytest
from support.program import BUILD, ROOT

MODULES = BUILD / "tests" / "gpu_shim"
VARIABLE = "HIP_FORCE_DEV_KERNARG"
VRAM_WINS = "host_kernarg_ns=9000 vram_kernarg_ns=4000"
HOST_WINS = "host_kernarg_ns=3000 vram_kernarg_ns=5000"

needs_shim = pytest.mark.skipif(
    not (MODULES / "libds4pager-hip.so").exists(), reason="this build has no shim"
)
pytestmark = [needs_shim, pytest.mark.slow]


class Machine:
    def __init__(self, program, model):
        self.program, self.model = program, model
        self.choice = program.folder / "state/ds4-pager/kernarg.json"
        program.environment.pop(VARIABLE, None)
        program.environment |= {"DS4P_MODULE_PATH": str(MODULES), "DS4P_KERNEL_CHECK": "off"}

    def doctor(self, script, *options, **env):
        """The card outlives the timing and dies soon after, which spares the test its check."""
        env["DS4P_SHIM_SCRIPT"] = f"gfx1100 lifetime=40 {script}"
        return self.program("doctor", *options, status=1, env=env)

    def findings(self, script, *options, **env):
        return json.loads(self.doctor(script, "--json", *options, **env).stdout)

    def run(self, script, *options, **env):
        """What a launch cost that run, in nanoseconds, and what it said."""
        stats = self.program.folder / "stats.json"
        arguments = ("-m", self.model, "--tokens", 1, "-n", 0, "-c", 16, "--stats-json", stats)
        env["DS4P_SHIM_SCRIPT"] = script
        said = self.program("run", *arguments, *options, env=env).stderr
        return round(json.loads(stats.read_text())["ceilings"]["launch_s"] * 1e9), said


@pytest.fixture
def machine(program, small_model):
    return Machine(program, small_model)


def test_runs_have_hips_default_until_doctor_finds_better(machine):
    cost, said = machine.run(f"gfx1100 {VRAM_WINS}")
    assert cost == 9000 and VARIABLE not in said

    found = machine.findings(VRAM_WINS)
    kernarg = found["kernarg"]
    assert kernarg["off"] == {"launch_s": pytest.approx(9e-6), "failure": None}
    assert kernarg["on"] == {"launch_s": pytest.approx(4e-6), "failure": None}
    assert kernarg["better"] == "1" and not kernarg["set_by_user"]
    assert VARIABLE not in found["environment"]
    documented = set(re.findall(r"\w+", (ROOT / "docs/doctor.md").read_text()))
    assert {*kernarg, *kernarg["card"], *kernarg["on"]} <= documented
    assert json.loads(machine.choice.read_text())["schema"] == 1

    machine.choice.write_text(machine.choice.read_text(), "utf-8-sig")  # as an editor may save it
    cost, said = machine.run(f"gfx1100 {VRAM_WINS}")
    assert cost == 4000 and f"{VARIABLE}=1, as `doctor` chose" in said


def test_the_page_shows_both_and_the_rest_of_doctor_has_the_better(machine):
    env = {"DS4P_SHIM_SCRIPT": f"gfx1100 {VRAM_WINS}"}
    page = machine.program("doctor", env=env).stdout
    assert f"9.00 us with {VARIABLE}=0" in page and f"4.00 us with {VARIABLE}=1" in page
    ceilings = json.loads(re.search(r"^ceilings: (.*)", page, re.MULTILINE)[1])
    assert ceilings["launch_s"] == pytest.approx(4e-6)


def test_each_doctor_replaces_the_choice_and_a_tie_removes_it(machine):
    machine.doctor(VRAM_WINS)
    assert machine.findings(HOST_WINS)["kernarg"]["better"] == "0"
    assert machine.run(f"gfx1100 {HOST_WINS}")[0] == 3000
    assert "left to HIP" in machine.doctor("host_kernarg_ns=4050 vram_kernarg_ns=4000").stdout
    assert not machine.choice.exists()


def test_the_hosts_own_cost_is_not_timed(machine):
    kernarg = machine.findings(f"{VRAM_WINS} vram_kernarg_host_ns=20000")["kernarg"]
    assert kernarg["better"] == "1" and kernarg["on"]["launch_s"] == pytest.approx(4e-6)


def test_a_failure_under_the_value_in_force_is_a_problem(machine):
    def problems(script, **env):
        advice = machine.findings(f"{VRAM_WINS} {script}", **env)["advice"]
        return [a["text"] for a in advice if a["level"] == "problem" and VARIABLE in a["text"]]

    assert "Unset it" in problems("vram_kernarg_loses", **{VARIABLE: "1"})[0]
    assert "either value" in problems("idle")[0]
    assert not problems("vram_kernarg_loses")


def test_the_users_own_setting_holds(machine):
    found = machine.findings(VRAM_WINS, **{VARIABLE: "0"})
    assert found["kernarg"]["better"] == "1" and found["kernarg"]["set_by_user"]
    assert found["environment"][VARIABLE] == "0"
    assert any("not to the better value" in advice["text"] for advice in found["advice"])
    cost, said = machine.run(f"gfx1100 {VRAM_WINS}", **{VARIABLE: "0"})
    assert cost == 9000 and VARIABLE not in said


@pytest.mark.parametrize(("flaw", "failure"), [("aborts", "Aborted"), ("loses", "came out wrong")])
def test_a_quicker_value_that_does_not_work_is_not_chosen(machine, flaw, failure):
    kernarg = machine.findings(f"{VRAM_WINS} vram_kernarg_{flaw}")["kernarg"]
    assert kernarg["on"]["launch_s"] is None and failure in kernarg["on"]["failure"]
    assert kernarg["better"] == "0"


@pytest.mark.parametrize("changed", ["gfx1201", "gfx1100 version=70200000"])
def test_a_new_card_or_runtime_ends_the_choice(machine, changed):
    machine.doctor(VRAM_WINS)
    assert "Later runs will leave it to HIP" in machine.run(f"{changed} {VRAM_WINS}")[1]
    cost, said = machine.run(f"{changed} {VRAM_WINS}")
    assert cost == 9000 and VARIABLE not in said


def test_using_other_devices_keeps_the_choice(machine):
    machine.doctor(VRAM_WINS)
    both = f"gfx1100 gfx1201 {VRAM_WINS}"
    assert "doctor --device hip:1" in machine.run(both, "--device", "hip:1")[1]
    assert VARIABLE not in machine.run(both, "--device", "cpu")[1]
    assert "kernarg" not in machine.findings(VRAM_WINS, "--device", "hip:9")
    assert machine.run(both, "--device", "hip:0")[0] == 4000


def test_a_helper_card_is_timed_if_the_first_is_not_hips(machine):
    assert machine.findings(VRAM_WINS, "--device", "cpu,hip:0")["kernarg"]["card"]["id"] == "hip:0"


@pytest.mark.parametrize("text", ["", '{"schema": 2, "value": "1"}', '{"schema": 1, "value": 1}'])
def test_a_choice_that_cannot_be_read_is_said_to_be_ignored(machine, text):
    machine.choice.parent.mkdir(parents=True)
    machine.choice.write_text(text)
    cost, said = machine.run(f"gfx1100 {VRAM_WINS}")
    assert cost == 9000 and "damaged, or from another version" in said


def test_a_choice_that_cannot_be_stored_is_a_warning(machine):
    (machine.program.folder / "state").touch()
    assert "cannot keep the choice" in machine.doctor(VRAM_WINS).stderr
