"""Real weights on a Radeon's own machine code: IBM's Granite 3.1 1B-A400M, in llama.cpp's Q4_K_M.

`tests/run.sh granite` runs this, and prints what it finds."""

import json

import numpy as np
import pytest
from cards import RadeonProgram
from gguf import GGMLQuantizationType as Type
from interpreter import environment
from support.convert.converter import convert
from support.granite import cached_granite
from support.llama_cpp import llama, llama_path
from support.measure import assert_same_bits, relative_error
from support.text_models import GRANITE

QUESTION = ("--system", "Be brief.", "-p", "What is the capital of France?", "--temp", 0, "-c", 64)
# Of its 768 experts.
THREE_TIERS = ("--vram-slots", 256, "--ram-slots", 256)
SMALLER_TIERS = ("--vram-slots", 96, "--ram-slots", 160, "-b", 7)

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    def write(path):
        llama_path("quantize")  # to skip before the conversion, if at all
        halves = tmp_path_factory.mktemp("granite") / "f16.gguf"
        convert(GRANITE, halves, Type.F16)
        llama("quantize", halves, path, "Q4_K_M")
        halves.unlink()

    return cached_granite("q4_k_m", write)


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
