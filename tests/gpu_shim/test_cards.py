"""The program and the real HIP backend, on the machines of script.h."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from planted import layout, shapes
from support import program as runner
from support.measure import assert_same_bits
from support.small_model import Shape, write_small_model

MODULES = runner.BUILD / "tests" / "gpu_shim"
MIB, GIB = 1 << 20, 1 << 30
IGPU = "gfx1036 foreign vram=64G"  # which does not say that it is integrated, as in ROCm 6.0

pytestmark = pytest.mark.skipif(
    not (MODULES / "libds4pager-hip.so").exists(), reason="this build has no shim"
)


def machine(script, check="off"):
    return {
        "DS4P_MODULE_PATH": str(MODULES),
        "DS4P_SHIM_SCRIPT": script,
        "DS4P_KERNEL_CHECK": check,
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two layers, whose experts differ in size and take over 3 MiB each."""
    return write_small_model(tmp_path_factory.mktemp("cards") / "m.gguf", Shape(2, experts=28))


@pytest.fixture
def run(program, model, monkeypatch):
    monkeypatch.setattr(runner, "DEVICE", "auto")

    def on(script, *options, check="off", prompt=(1,)):
        return program.evaluate(model, prompt, "-c", 16, *options, env=machine(script, check))

    return on


@pytest.fixture
def refusal(program, model):
    def on(script, *options, check="off"):
        arguments = ("run", "-m", model, "--tokens", 1, "-c", 16, "--ignore-eos", *options)
        return program(*arguments, status=1, env=machine(script, check)).stderr

    return on


def only_fallback(evaluation):
    """The test's own machine may add fallbacks of the disk's."""
    (found,) = [
        text for text in evaluation.stats["fallbacks"] if "reading " not in text or "PCIe" in text
    ]
    return found


# ---- Choosing a card ----


def test_the_discrete_card_is_chosen_and_the_igpu_never_touched(run):
    stats = run(f"{IGPU} gfx1151 integrated vram=96G gfx1100 vram=8G").stats
    assert stats["device"]["id"] == "hip:2"
    assert not any("hip:" in text for text in stats["fallbacks"])


def test_a_generic_target_serves_its_family(run):
    assert run("gfx1201").stats["device"]["architecture"] == "gfx1201"


@pytest.mark.parametrize("card", ["gfx1030", "gfx110"])
def test_a_card_we_were_not_built_for_gets_the_build_flag(run, refusal, card):
    flag = f"-DCMAKE_HIP_ARCHITECTURES={card}"
    evaluation = run(f"{IGPU} {card} foreign")
    assert evaluation.stats["device"]["id"] == "cpu"
    assert flag in only_fallback(evaluation)
    assert flag in refusal(f"{card} foreign", "--strict")
    assert flag in refusal(f"{card} foreign", "--device", "hip:0")


def test_an_igpu_that_keeps_the_code_from_loading_is_blamed(run):
    assert "ROCR_VISIBLE_DEVICES=1" in only_fallback(run(f"{IGPU} gfx1100 all_or_no_code"))


# ---- Memory ----


@pytest.fixture(scope="module")
def v4_header(tmp_path_factory):
    """A file with the header of DeepSeek V4 Flash, and a hole for its weights."""
    folder = tmp_path_factory.mktemp("header")
    table = shapes.tensors(shapes.DEEPSEEK4)
    keys = {k: v for k, v in shapes.metadata(shapes.DEEPSEEK4, "").items() if "tokenizer" not in k}
    offsets, _, size = layout.lay_out(table, shapes.DEEPSEEK4.layers)
    with (folder / "v4.gguf").open("wb") as file:
        file.truncate(file.write(layout.header(keys, table, offsets)) + layout.ALIGNMENT + size)
    return folder / "v4.gguf"


@pytest.mark.parametrize("gibibytes", [8, 12, 16, 24, 48])
def test_any_card_gets_a_plan_that_fills_it_or_the_numbers(v4_header, gibibytes):
    contexts = [512, 65536, 1 << 20, 1 << 24]
    words = [runner.BUILD / "plan_sweep", v4_header, *map(str, contexts)]
    environment = os.environ | machine(f"gfx1100 vram={gibibytes}G")
    answers = subprocess.check_output(words, env=environment, text=True).splitlines()
    assert len(answers) == len(contexts)
    assert answers[0].isdigit()
    assert not answers[-1].isdigit()
    for answer in answers:
        if answer.isdigit():
            assert 0.95 * gibibytes * GIB < int(answer) < gibibytes * GIB
        else:
            assert re.search(r"is [\d.]+ GiB, .* needs at least [\d.]+ GiB.* --ctx", answer)


def test_vram_that_the_desktop_holds_is_left_out_of_the_budget(run):
    for sysfs in ["", "no_sysfs"]:
        plan = run(f"gfx1100 vram=24G desktop=3G {sysfs}").stats["plan"]
        assert 20 * GIB <= plan["vram_budget"] < 21 * GIB


def test_free_vram_above_the_total_is_not_believed(run):
    assert run("gfx1151 vram=1G carve_out=512M phantom=8G").stats["plan"]["vram_budget"] < GIB


@pytest.mark.parametrize("driver", ["", "no_sysfs"])
def test_a_spill_to_system_memory_is_reported(run, refusal, driver):
    script = f"gfx1100 vram=200M latecomer=197M {driver}"
    assert "Lower --vram" in refusal(script)
    assert re.search(r"put [\d.]+ MiB .* in system memory", only_fallback(run(f"{script} spills")))
    assert "--strict forbids" in refusal(f"{script} spills", "--strict")
    assert not any("PCIe" in text for text in run(f"gfx1100 spills {driver}").stats["fallbacks"])


def test_an_apu_shares_the_hosts_ram_unless_it_has_a_carve_out(run):
    host = int(re.search(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    shared = run("gfx1151 vram=8192G carve_out=512M", "--ram", "100M").stats["plan"]
    assert shared["vram_budget"] + shared["ram_budget"] < host
    assert run("gfx1151 vram=8192G").stats["plan"]["vram_budget"] > 8000 * GIB


def test_pinning_that_runs_out_changes_no_bit(run, refusal):
    """The RAM tier fits the larger limit, but the buffers that load the weights then do not."""
    options = ("--vram-slots", 4, "--ram-slots", 56, "--cpu-experts", "off", "--wait-fill")
    expected = run("gfx1100", *options).logits
    assert_same_bits(run("gfx1100 pin_limit=10M", *options).logits, expected)
    refused = run("gfx1100 pin_limit=5M", *options)
    assert_same_bits(refused.logits, expected)
    assert re.search(r"refused after [\d.]+ MiB.*staging buffers", only_fallback(refused))
    assert "--strict forbids" in refusal("gfx1100 pin_limit=5M", *options, "--strict")


def test_events_that_fire_late_are_waited_for(run):
    tight = ("--vram-slots", 4, "--ram-slots", 4, "--cpu-experts", "off")
    late = run("gfx1100 event_lag=20", *tight, prompt=(1, 2, 3))
    assert_same_bits(late.logits, run("gfx1100", prompt=(1, 2, 3)).logits)


# ---- A driver with Windows' ways ----

STEADY = ("--cpu-experts", "off", "--draft", "off", "--wait-fill")


@pytest.fixture
def plan_v4(v4_header):
    def on(script, *options):
        words = [runner.BUILD / "plan_report", v4_header, *options]
        return json.loads(subprocess.check_output(words, env=os.environ | machine(script)))["plan"]

    return on


def test_the_systems_budget_bounds_the_plan_and_its_absence_is_told(run):
    stats = run("keeps_budget gfx1100 vram=24G budget=19G").stats
    assert 18 * GIB <= stats["plan"]["vram_budget"] < 19 * GIB
    assert (stats["device"]["budget_bytes"], stats["device"]["spilled_bytes"]) == (19 * GIB, 0)
    assert "does not give its VRAM budget" in only_fallback(run("keeps_budget gfx1100"))


def test_a_budget_that_shrinks_is_followed_and_changes_no_bit(program, model):
    def reply(script):
        arguments = ("-c", 16, "--device", "hip:0", *STEADY)
        return program.evaluate(model, [1], *arguments, generate=4, env=machine(script))

    calm = reply("gfx1100 budget=1G")
    shrinks = "gfx1100 budget=1G squeezed_from=5 squeezed="
    followed = reply(f"{shrinks}{calm.stats['device']['peak_bytes'] - MIB}")
    assert_same_bits(followed.logits, calm.logits)
    assert "fewer experts in VRAM" in only_fallback(followed)
    assert followed.stats["tiers"]["vram"]["lent_slots"] >= 8
    assert followed.stats["device"]["spilled_bytes"] == 0
    swamped = reply(f"{shrinks}1M")
    assert_same_bits(swamped.logits, calm.logits)
    assert any("in system memory" in text for text in swamped.stats["fallbacks"])
    assert swamped.stats["device"]["spilled_bytes"] > MIB


def test_weights_are_cut_so_that_no_allocation_is_too_large(program, tmp_path):
    model = write_small_model(tmp_path / "dense.gguf", Shape(10, experts=2))

    def reply(script):
        arguments = ("-c", 16, "--device", "hip:0")
        return program.evaluate(model, [1], *arguments, env=machine(script))

    whole = reply("gfx1100 budget=1G largest_allocation=2M habits_untold")
    assert whole.stats["device"]["spilled_bytes"] >= whole.stats["plan"]["weight_bytes"] > 2 * MIB
    assert "in system memory" in only_fallback(whole)
    cut = reply("gfx1100 budget=1G largest_allocation=2M")
    assert cut.stats["device"]["spilled_bytes"] == 0
    assert_same_bits(cut.logits, whole.logits)
    long = ("run", "-m", model, "--tokens", 1, "-n", 0, "-c", 1024, "--batch", 1)
    said = program(*long, env=machine("gfx1100 budget=1G largest_allocation=2M")).stderr
    assert "Update the driver, or lower --ctx" in " ".join(said.split())


def test_pinning_stops_short_of_the_systems_limit(run):
    options = ("--vram-slots", 4, "--ram-slots", 56, "--wait-fill", "--cpu-experts", "auto")
    limited = run("gfx1100 budget=1G shared=5M", *options, prompt=(1, 2, 3))
    assert_same_bits(limited.logits, run("gfx1100", prompt=(1, 2, 3)).logits)
    assert "pin no more than 5.00 MiB" in only_fallback(limited)
    assert 0 < limited.stats["tiers"]["ram"]["pinned_bytes"] < 5 * MIB
    assert limited.stats["plan"]["unpinned_bytes"] > MIB


def test_copies_that_events_mistime_are_timed_by_the_host(run):
    """The events give a nanosecond, and no machine copies ten terabytes a second."""

    def speeds(script):
        stats = run(f"gfx1100 mistimes_copies {script}", "--vram-slots", 4, *STEADY).stats
        return stats["copy"]["bytes_per_s"], stats["ceilings"]["copy_bytes_per_s"]

    assert all(speed > 1e13 for speed in speeds("habits_untold"))
    assert all(0 < speed < 1e13 for speed in speeds(""))


def test_the_plan_keeps_within_the_commit_limit_and_says_what_that_costs(plan_v4, refusal):
    assert plan_v4("gfx1100 vram=24G commit=8192G")["withheld_bytes"] == 0
    plan = plan_v4("gfx1100 vram=24G commit=22G")
    assert 15 * GIB < plan["vram_bytes"] + plan["ram_slot_bytes"] <= 16 * GIB
    assert plan["withheld_bytes"] > 6 * GIB
    assert "Enlarge the page file" in refusal("gfx1100 commit=32M")


def test_a_strict_plan_takes_only_the_ram_that_can_be_pinned(plan_v4):
    script = "gfx1100 vram=24G pinnable=128M"
    assert plan_v4(script)["unpinned_bytes"] > 0
    strict = plan_v4(script, "--strict")
    assert strict["unpinned_bytes"] == 0 and strict["ram_slot_bytes"] < 128 * MIB


@pytest.mark.parametrize("carve_out", [32, 64])
def test_strix_halo_fills_its_carve_out_and_takes_the_rest_from_ram_once(plan_v4, carve_out):
    """HIP's total is the carve-out and a share of the host's RAM, here far more than there is."""
    host = int(re.search(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    plan = plan_v4(f"gfx1151 vram=8192G carve_out={carve_out}G budget=8000G shared=8000G")
    assert plan["vram_bytes"] - plan["host_vram_bytes"] == (carve_out - 1) * GIB
    assert plan["host_vram_bytes"] + plan["ram_slot_bytes"] < host


def test_doctor_shows_the_budget_and_measures_pinning_and_the_round_trip(program, model):
    script = "gfx1100 vram=8G budget=7G shared=64M pin_limit=40M idle"
    page = program("doctor", "-m", model, status=1, env=machine(script)).stdout
    words = " ".join(page.split())
    assert "budget for this process is 7.00 GiB" in words
    assert "Pinning refused after 40.0 MiB; the plan expects a limit of 64.0 MiB" in words
    assert "hip:0 pinned only 40.0 MiB" in words
    assert re.search(r"Round trip [\d.]+ us", words)


# ---- A second card ----

PAIR = ("--device", "hip:0,hip:1", "--vram-slots", "6,40", "--cpu-experts", "off", "--wait-fill")


def test_auto_mentions_an_idle_card_and_how_to_add_it(program, model):
    def said(script, *arguments):
        done = program(*arguments, "-m", model, env=machine(script))
        return done.stdout + done.stderr

    script = f"{IGPU} gfx1201 vram=16G gfx1100 vram=24G"
    run = ("run", "--tokens", 1, "-n", 0, "-c", 16)
    assert "give --device hip:2,hip:1" in said(script, *run)
    assert "give --device hip:2,hip:1" in said(script, "plan")
    assert "is idle" not in said(script, *run, "--device", "hip:2")
    assert "is idle" not in said("gfx1151 integrated gfx1100", *run)


def test_each_card_keeps_to_its_plan_and_ram_is_pinned_once(run):
    paired = run("gfx1100 vram=1G gfx1201 vram=200M", *PAIR, prompt=(1, 2, 3))
    assert_same_bits(paired.logits, run("gfx1100", prompt=(1, 2, 3)).logits)
    assert paired.stats["settings"]["pinned"] and not paired.stats["cards"][1]["dropped"]
    assert [card["architecture"] for card in paired.stats["cards"]] == ["gfx1100", "gfx1201"]
    assert paired.stats["plan"]["helpers"][0]["vram_budget"] < 200 * MIB


def test_a_helper_of_another_kind_gives_the_same_bits(run):
    paired = run("gfx1100", *PAIR, "--device", "hip:0,cpu", prompt=(1, 2, 3))
    assert_same_bits(paired.logits, run("gfx1100", prompt=(1, 2, 3)).logits)


def test_the_helpers_own_driver_pins_ram_too(run):
    refused = run("gfx1100 pin_limit=5M", *PAIR, "--device", "cpu,hip:0", "--ram-slots", 56)
    assert "pinning RAM for hip:0 was refused" in only_fallback(refused)


def test_a_helper_that_dies_is_dropped_and_the_request_goes_on(program, model, refusal):
    def reply(script, *options):
        arguments = ("-c", 16, "--device", "hip:0", *options)
        return program.evaluate(model, [1], *arguments, generate=8, env=machine(script))

    sound = reply("gfx1100 gfx1100", *PAIR)
    assert sound.stats["cards"][1]["decode"]["hits"] > 8
    mortal = "gfx1100 gfx1100 lifetime=12"
    bereft = reply(mortal, *PAIR)
    assert_same_bits(bereft.logits, sound.logits)
    assert "helper card hip:1 has failed (work on the GPU failed: the" in only_fallback(bereft)
    assert bereft.stats["cards"][1]["dropped"] and bereft.stats["tiers"]["vram"]["slots"] == 6
    assert "--strict forbids working without it" in refusal(mortal, *PAIR, "-n", 8, "--strict")


def test_one_card_named_twice_is_not_planned_twice(refusal):
    message = refusal("gfx1100 vram=100M", "--device", "hip:0,hip:0")
    assert "hip:0, a helper, has room for" in message and "a size for each device" in message


# ---- Kernels ----


def test_a_miscompiled_fast_kernel_gives_way_to_the_portable_one(run, refusal):
    """The first kernel only times a launch."""
    sound, mended = run("gfx1100", check="on"), run("gfx1100 miscompiled=2", check="on")
    assert not any("kernel" in text for text in sound.stats["fallbacks"])
    assert "a fast kernel failed its check on hip:0 (matmul" in only_fallback(mended)
    assert_same_bits(mended.logits, sound.logits)
    assert "--strict forbids" in refusal("gfx1100 miscompiled=2", "--strict", check="on")


def test_a_card_that_computes_nothing_is_refused(refusal):
    assert "even the portable kernels fail" in refusal("gfx1100 idle", check="on")


def test_doctor_names_the_cards_and_the_wrong_kernels(program, model):
    script = f"{IGPU} gfx1100 vram=8G desktop=2G idle gfx1030 foreign"
    found = json.loads(
        program("doctor", "-m", model, "--json", status=1, env=machine(script)).stdout
    )
    assert [(gpu["integrated"], bool(gpu["refusal"])) for gpu in found["gpus"]] == [
        (True, True),
        (False, False),
        (False, True),
    ]
    assert found["chosen"] == "hip:1"
    fast, portable, cpu = found["kernels"]
    assert len(fast["failures"]) == len(portable["failures"]) == fast["cases"] > 100
    assert cpu["failures"] == []
    advice = "\n".join(f"{item['level']}: {item['text']}" for item in found["advice"])
    assert "note: hip:0 is the processor's own GPU" in advice
    assert "note: Other programs hold 2.00 GiB of hip:1" in advice
    assert "problem: hip:2 cannot be used" in advice
    assert "problem: Kernels that have no substitute are wrong on hip:1" in advice
