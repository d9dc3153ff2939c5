"""Real weights on a Radeon's own machine code: IBM's Granite 3.1 1B-A400M, in llama.cpp's Q4_K_M.

`tests/run.sh granite` runs this, and prints what it finds."""

import fcntl
import json
import os

import numpy as np
import pytest
from cards import RadeonProgram
from gguf import GGMLQuantizationType as Type
from interpreter import environment
from support.convert import ConversionError
from support.convert.checkpoint import locate
from support.convert.converter import convert
from support.llama_cpp import llama, llama_path
from support.measure import assert_same_bits, relative_error
from support.program import CACHE

REPOSITORY = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION = ("--system", "Be brief.", "-p", "What is the capital of France?", "--temp", 0, "-c", 64)
# Of its 768 experts.
THREE_TIERS = ("--vram-slots", 256, "--ram-slots", 256)
SMALLER_TIERS = ("--vram-slots", 96, "--ram-slots", 160, "-b", 7)

pytestmark = pytest.mark.timeout(3600)


def skip_unless_it_can_be_made():
    try:
        llama_path("quantize")
        locate(REPOSITORY)
    except (ConversionError, pytest.skip.Exception) as reason:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    path = CACHE / "granite-3.1-1b-a400m-instruct-q4_k_m.gguf"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            skip_unless_it_can_be_made()
            halves = tmp_path_factory.mktemp("granite") / "f16.gguf"
            convert(REPOSITORY, halves, Type.F16)
            llama("quantize", halves, path.with_suffix(".partial"), "Q4_K_M")
            halves.unlink()
            path.with_suffix(".partial").rename(path)
    return path


@pytest.fixture(params=["gfx1100", "gfx1201"])
def radeon(request, tmp_path):
    return RadeonProgram(tmp_path, environment(request.param))


def ask(program, model, *options):
    """The reply, the logits of every token, and the decode counters."""
    logits, stats = program.folder / "logits.f32", program.folder / "stats.json"
    done = program.run(model, *QUESTION, *options, "--logits-out", logits, "--stats-json", stats)
    report = json.loads(stats.read_text())
    assert not [message for message in report["fallbacks"] if "kernel" in message]
    rows = report["prefill"]["tokens"] + report["decode"]["tokens"]
    return done.stdout.strip(), np.fromfile(logits, "<f4").reshape(rows, -1), report["decode"]


def test_answers_through_three_tiers_with_the_same_bits_at_two_budgets(radeon, granite):
    runs = [ask(radeon, granite, "-n", 16, *budget) for budget in (THREE_TIERS, SMALLER_TIERS)]
    for reply, logits, decode in runs:
        tiers = {name: decode[name] for name in ("vram_hits", "ram_hits", "disk_reads")}
        print(f"{reply!r}, {len(logits)} rows of logits, {tiers}")
        assert "Paris" in reply and decode["tokens"] < 15, "it should have ended by itself"
        assert min(tiers.values()) > 0
    assert_same_bits(runs[1][1], runs[0][1])


def test_unrounded_logits_match_the_cpu_backend(radeon, program, granite):
    options = ("--no-rounding", "-n", 3, *THREE_TIERS)
    error = relative_error(ask(radeon, granite, *options)[1], ask(program, granite, *options)[1])
    print(f"{error:.1e} from the CPU backend's logits")
    assert error < 1e-3
