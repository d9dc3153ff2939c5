"""bench/first_report.py prints a block that is safe to paste, whatever goes wrong."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from reporting import StepFailed
from reporting.llama import choose_device, list_devices
from reporting.models import Model, cut_to_fit, fold_to_fit
from reporting.privacy import Scrubber
from reporting.real_model import CHUNKS_OF_DEEPSEEK4, plain_text
from support.llama_cpp import llama_path
from support.program import BUILD, EXECUTABLE, ROOT, Program

GIB = 1 << 30
SHIM = BUILD / "tests" / "gpu_shim"
CARD = {"id": "hip:0", "name": "AMD Radeon RX 7900 XTX", "total_bytes": 24 * GIB}


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """`doctor` takes seconds, so most tests replay this."""
    folder = tmp_path_factory.mktemp("doctor")
    environment = {"DS4P_MODULE_PATH": str(folder)}
    done = subprocess.run(
        [EXECUTABLE, "doctor", "--json"],
        env=Program(folder).environment | environment,
        capture_output=True,
        check=False,
    )
    return json.loads(done.stdout) | {"advice": []}


class Owner:
    """Has a name, a home, and no Python package."""

    def __init__(self, folder, findings):
        self.folder, self.findings = folder, findings
        self.home = folder / "Zelda Quimby"
        (self.home / ".cache").mkdir(parents=True)
        self.program = folder / "ds4-pager"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        self.environment |= {"HOME": str(self.home), "USER": "zquimby"}
        self.misbehave({})

    def misbehave(self, cases):
        """Each pattern of ds4-pager's arguments gets a line of shell in the program's place."""
        cases = {"doctor*": f"printf %s {shlex.quote(json.dumps(self.findings))}"} | cases
        lines = [f"{pattern}) {action}; exit;;" for pattern, action in cases.items()]
        real = f"real={shlex.quote(str(EXECUTABLE))}"
        script = ["#!/bin/sh", real, 'case "$*" in', *lines, "esac", 'exec "$real" "$@"']
        self.program.write_text("\n".join(script))
        self.program.chmod(0o755)

    def start(self, *options):
        command = [sys.executable, "-S", ROOT / "bench/first_report.py", "--program", self.program]
        command += ["--small", "--device", "cpu", *map(str, options)]
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def finish(self, process, status):
        """The block with its rows unwrapped, and what else was said."""
        block, said = process.communicate()
        assert process.returncode == status, block + said
        assert list(self.home.rglob("*")) == [self.home / ".cache"]
        assert (
            not re.search(r"zelda|quimby|pytest", block, re.IGNORECASE) and "Traceback" not in said
        )
        assert not block or (block.startswith("```\n") and block.count("```") == 2)
        return re.sub(r"\n {14}", " ", block), said

    def report(self, *options, status=0):
        return self.finish(self.start(*options), status)

    def start_and_hang(self):
        """Returns the script, and the program that it is waiting for."""
        note = self.folder / "pid"
        self.misbehave({"run*": f"echo $$ >{note}.new; mv {note}.new {note}; exec sleep 600"})
        process = self.start()
        while not note.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        assert list(self.home.rglob("*.gguf"))
        return process, psutil.Process(int(note.read_text()))


@pytest.fixture
def owner(tmp_path, findings):
    return Owner(tmp_path, findings)


def test_it_checks_the_machine_and_times_a_model_that_fits_the_disk(owner):
    owner.environment["DS4P_MODULE_PATH"] = str(owner.home / "my modules")
    block = owner.report("--program", EXECUTABLE, "--disk", "135M")[0]
    assert re.search(r"^Kernels +cpu, \w+: (\d+) of \1 right", block, re.MULTILINE)
    assert "DS4P_MODULE_PATH=<path>\n" in block and "NO FIGURE BELOW IS A GPU'S" in block
    assert float(re.search(r"FOLDED: .* in a file of ([\d.]+) MiB", block)[1]) <= 135
    assert re.search(r"Decode +[\d.]+ tokens/s over 23 tokens", block)
    assert re.search(r"Prefill +[\d.]+ tokens/s", block) and "Nothing failed." in block
    assert not re.search("<(name|id|secret|address)>", block)


@pytest.mark.skipif(not (SHIM / "libds4pager-hip.so").exists(), reason="this build has no shim")
def test_a_radeon_is_described_and_later_programs_get_the_better_kernarg(owner):
    script = "gfx1100 lifetime=40 host_kernarg_ns=9000 vram_kernarg_ns=4000"
    owner.environment.pop("HIP_FORCE_DEV_KERNARG", None)
    owner.environment |= {"DS4P_MODULE_PATH": str(SHIM), "DS4P_SHIM_SCRIPT": script}
    told = 'echo "ds4-pager: I had $HIP_FORCE_DEV_KERNARG" >&2; false'
    owner.misbehave({"doctor*": '"$real" "$@"', "plan*": told})
    block = owner.report("--device", "auto", status=1)[0]
    assert re.search(r"^hip:0 .*\(gfx1100\), HIP 6.3", block, re.MULTILINE)
    assert "9.00 us with HIP_FORCE_DEV_KERNARG=0" in block and "I had 1" in block
    assert re.search(r"^Doctor +FAILED", block, re.MULTILINE)


@pytest.mark.parametrize(
    ("action", "row"),
    [
        (
            'echo "Memory access fault in $HOME/x" >&2; kill -SEGV $$',
            r"died \(Seg.*fault in <path>",
        ),
        ("echo t0 t1 t7", "wrong text after 2 right tokens: 't7'"),
    ],
)
def test_a_step_that_fails_is_a_row_and_the_next_still_runs(owner, action, row):
    owner.misbehave({'run*"-n 24"*': action})
    block = owner.report(status=1)[0]
    assert re.search(f"Decode +FAILED: {row}", block) and "1 FAILED" in block
    assert re.search(r"Prefill +[\d.]+ tokens/s", block)


def test_a_doctor_that_crashes_is_asked_for_less(owner):
    owner.misbehave({"doctor*": '[ "$DS4P_MODULE_PATH" ] || kill -ABRT $$; "$real" "$@"'})
    owner.environment.pop("DS4P_MODULE_PATH", None)
    block = owner.report("--device", "auto", status=1)[0]
    assert "FAILED: died (Aborted)" in block and re.search(
        r"^RAM .* available", block, re.MULTILINE
    )


def test_a_program_that_hangs_is_stopped(owner):
    owner.misbehave({"*": "exec sleep 600", "doctor*": "exec sleep 600"})
    assert "FAILED: stopped after 0.1 s" in owner.report("--limit", 0.1, status=1)[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_the_program_and_still_gives_a_block(owner, number):
    process, program = owner.start_and_hang()
    process.send_signal(number)
    block = owner.finish(process, 128 + number)[0]
    assert "Kernels" in block and "INTERRUPTED" in block and not program.is_running()


def test_an_interruption_while_writing_leaves_nothing(owner):
    process = owner.start()
    assert any("Writing" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "INTERRUPTED" in owner.finish(process, 128 + signal.SIGINT)[0]


def test_the_next_run_removes_what_a_killed_one_left_and_shows_its_block(owner):
    process, program = owner.start_and_hang()
    other = owner.start("--disk", "1M")
    assert "Removed" not in other.communicate()[1] and list(owner.home.rglob("*.gguf"))
    process.kill()
    program.kill()
    process.communicate()
    assert "Unfinished: Loading it, and decoding" in owner.report("--disk", "1M", status=1)[1]


def test_without_a_gpu_it_says_so_and_writes_no_model(owner):
    block, said = owner.report("--device", "auto", status=1)
    assert re.search("GPU +FAILED: .* --device cpu", block) and "Writing" not in said


@pytest.mark.parametrize(
    ("options", "status", "error"),
    [
        (["--program", "absent"], 2, "there is no program .*absent. Build it"),
        (["--disk", "1M"], 1, "the smallest model takes .* room for 1.0 MiB. .*--folder"),
        (["--disk", "lots"], 2, "not a size"),
        (["--folder", "absent"], 2, "not a folder that you can write in"),
        (["--llama-cpp", ROOT / "docs"], 2, "there is no llama-completion in"),
        (["-m", "absent.gguf"], 2, "cannot read .*absent.gguf"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(owner, options, status, error):
    block, said = owner.report(*options, status=status)
    assert re.search(error, said) and not block and "==>" not in said


def test_llama_cpp_is_timed_on_the_same_file(owner):
    block = owner.report("--llama-cpp", Path(llama_path("completion")).parent)[0]
    for engine in ("ds4-pager", "llama.cpp"):
        assert re.search(rf"^{engine} +decode [\d.]+, prefill [\d.]+ tokens/s", block, re.M)
    assert not re.search("<(name|id|secret|address)>", block)


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [
        ("Final estimate: PPL = 10.1 +/- 1", "They agree: ds4-pager's is -0.99%"),
        ("[1]7.0,[2]8.0,[3]9.0,[4]9.5,", "FAILED: ds4-pager's is +5.26%"),
    ],
)
def test_a_real_models_answers_and_perplexity_are_judged(owner, small_model, theirs, verdict):
    ours = "echo Final estimate: PPL = 10.0 +/- 1"
    for tool, action in (("completion", ":"), ("perplexity", f"echo '{theirs}'")):
        (owner.folder / f"llama-{tool}").write_text(f"#!/bin/sh\n{action}")
        (owner.folder / f"llama-{tool}").chmod(0o755)
    answer = 'for last; do :; done; echo \'{"fallbacks": []}\' >"$last"; echo Paris, 1440.'
    owner.misbehave({"plan*header*": "false", "run*": answer, "perplexity*": ours})
    block = owner.report("-m", small_model, "--llama-cpp", owner.folder, status=1)[0]
    assert 'right: What is the capital of France? "Paris, 1440."' in block
    assert block.count("FAILED: wrong: ") == 3 and verdict in block


def test_the_perplexitys_text_is_long_enough_and_has_nothing_that_tokenizers_differ_on():
    text = plain_text()
    assert not re.search(r"[^A-Za-z,.;:' -]|  ", text)
    # Each of these is at least a token, so the first chunk ends before the text repeats.
    assert len(re.findall(r"[A-Za-z]+|[,.;:]", text)) >= 2 * CHUNKS_OF_DEEPSEEK4[0]


def test_the_model_is_folded_before_it_is_cut_and_never_outgrows_its_room():
    whole = Model.whole("deepseek4")
    fitted = [fold_to_fit(whole, room * GIB) for room in (500, 15, 6)]
    assert [(m.layers, m.fold) for m in fitted[:2]] == [(43, 8), (43, 4)]
    assert fitted[2].fold == 1 and fitted[2].size <= 6 * GIB and "CUT to" in fitted[2].label()
    shared = cut_to_fit(whole, 500 * GIB, 20 * GIB)
    assert shared.layers == shared.fold == 11
    with pytest.raises(StepFailed, match=r"RAM has room for 1\.0 GiB"):
        cut_to_fit(whole, 500 * GIB, GIB)


@pytest.mark.parametrize(
    "listing",
    [
        "  ROCm0: AMD Radeon Graphics (31000 MiB, 30000 MiB free)\n"
        "  ROCm1: Radeon RX 7900 XTX (24560 MiB, 24000 MiB free)\n",
        "  Vulkan0: AMD Radeon PRO W7800 (RADV NAVI31) (24576 MiB, 24000 MiB free)\n"
        "  Vulkan1: AMD Radeon RX 7900 XTX (RADV NAVI31) (24560 MiB, 24000 MiB free)\n"
        "  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n",
    ],
    ids=["hip", "vulkan"],
)
def test_llama_cpp_gets_the_card_that_we_use(listing):
    devices, found = list_devices(listing), {"chosen": "hip:0", "gpus": [CARD]}
    assert len(devices) == 2 and choose_device(devices, None, found) == devices[1]
    with pytest.raises(StepFailed, match=f"one of: {devices[0].id}, {devices[1].id}"):
        choose_device(devices, "CUDA0", found)


@pytest.fixture
def scrub(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "bigbox.example.org")
    for name, value in {
        "HOME": "/home/Zelda Quimby",
        "USER": "zq",
        "MY_TOKEN": "opensesame",
    }.items():
        monkeypatch.setenv(name, value)
    return Scrubber(
        [Path("/mnt/tax returns 2025/m.gguf"), Path("/d/Our Pay v2-00001-of-00003.gguf")]
    )


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("cannot read /home/Zelda Quimby/a.txt: no", "cannot read <path>: no"),
        ("open('/srv/our big secret/x') or ~/y", "open(<path>) or <path>"),
        ("in /mnt/tax returns 2025/m.gguf.", "in <path>."),
        ("no /d/Our Pay v2-00002-of-00003.gguf here", "no <path> here"),
        ("Our Pay v2-00003-of-00003.gguf is short", "<file> is short"),
        ("/home/zq/src/ggml-cuda.cu:88: error", "<path>/ggml-cuda.cu:88: error"),
        ("zq on BIGBOX, -bigbox2", "<name> on <name>, -<name>2"),
        ("ROCR_VISIBLE_DEVICES=GPU-7e1d2c3b4a596877", "ROCR_VISIBLE_DEVICES=GPU-<id>"),
        ("GPU-0a1b2c3d-1111-2222-3333-444455556666", "GPU-<id>"),
        ("Serial Number: AB-12", "Serial Number <id>"),
        ("from 192.168.1.20 or me@example.com", "from <address> or <address>"),
        ("said opensesame in diary.gguf", "said <secret> in <file>"),
        ("\x1b[31m```\x1b[0m", "'''"),
    ],
)
def test_what_is_personal_is_hidden(scrub, text, public):
    assert scrub(text) == public


@pytest.mark.parametrize(
    "text",
    [
        "Debian GNU/Linux 12, Linux 5.15.167.4-microsoft-standard-WSL2",
        "AMD RYZEN AI MAX+ 395 w/ Radeon 8060S (gfx1151), HIP 6.3.42134, 16 GT/s x16",
        "Radeon RX 7900 XT/7900 XTX: Input/output error; may not open /dev/kfd;",
        "ms a token: device 4.9; 81.5 tokens/s with HIP_FORCE_DEV_KERNARG=1",
    ],
)
def test_what_a_report_needs_is_kept(scrub, text):
    assert scrub(text) == text
