"""Whole models: a tiny one of every architecture against Linux's logits, and a real one."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support.architectures import AFTER_V4, listed_architectures, write_after_v4
from support.checkpoints import ALL_SETTINGS
from support.convert.converter import convert
from support.deepseek4_model import TWO_BIT, Shape, write_v4_model
from support.granite import cached_granite
from support.measure import assert_same_bits, relative_error
from support.pairs import make_pair
from support.text_models import GRANITE
from wine import AWKWARD

PROMPT = list(b"Thirty-seven bytes make a long prompt")
FEWEST_SLOTS = ("--vram-slots", 5, "--ram-slots", 9)
TIERS = ("vram_hits", "ram_hits", "disk_reads")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """GGUF files, and folders of Safetensors."""
    folder = tmp_path_factory.mktemp("models") / AWKWARD
    made = {name: make_pair(folder / name, name, Type.Q8_0).path for name in ALL_SETTINGS}
    shape = Shape(ratios=(0, 4, 128), window=8, index_top_k=3)
    made |= {name: write_after_v4(folder, name) for name in AFTER_V4}
    return made | {"deepseek4": write_v4_model(folder / "v4.gguf", shape, TWO_BIT)}


def test_every_architecture_is_within_1e_5_of_linux(windows, program, models):
    errors = {}
    for name, model in models.items():
        ours = windows.evaluate(model, PROMPT, "--no-rounding", *FEWEST_SLOTS, generate=4)
        linux = program.evaluate(model, ours.tokens, "--no-rounding")
        architecture = ours.stats["model"]["architecture"].replace("-", "_")
        errors[architecture, name] = relative_error(ours.logits, linux.logits)
    print({name: f"{error:.1e}" for (_, name), error in errors.items()})
    assert {key: error for key, error in errors.items() if not error < 1e-5} == {}
    assert {architecture for architecture, _ in errors} == listed_architectures()
    assert any(model.is_dir() for model in models.values())


def test_instruction_sets_threads_and_placement_change_no_bit(windows, models):
    for model in (models["deepseek4"], models["qwen3_5_moe_text"]):
        roomy = windows.evaluate(model, PROMPT, "-t", 1, generate=4)
        for isa in ("scalar", "avx2"):
            options = (*FEWEST_SLOTS, "--cpu-experts", "on", "-t", 3, "-b", 7)
            tight = windows.evaluate(model, PROMPT, *options, generate=4, env={"DS4P_CPU_ISA": isa})
            assert_same_bits(tight.logits, roomy.logits)


@pytest.mark.timeout(3600)  # its first run downloads and converts gigabytes
def test_granite_answers_through_three_tiers_with_the_same_bits_at_two_budgets(windows):
    model = windows.folder / "花岗岩 1B.gguf"
    model.symlink_to(cached_granite("q8_0", lambda path: convert(GRANITE, path, Type.Q8_0)))
    question = ("--system", "Be brief.", "-p", "What is the capital of France?", "--temp", 0)
    logits, stats = windows.folder / "分数.f32", windows.folder / "统计.json"
    outputs = ("-c", 64, "-n", 16, "--logits-out", logits, "--stats-json", stats)

    def logits_with(*budget):
        reply = windows.run(model, *question, *outputs, *budget).stdout
        decode = json.loads(stats.read_text())["decode"]
        print(repr(reply), {tier: decode[tier] for tier in TIERS})
        assert "Paris" in reply and decode["tokens"] < 15, "it should have ended by itself"
        assert min(decode[tier] for tier in TIERS) > 0
        return np.fromfile(logits, "<f4")[None]

    # Of its 768 experts.
    larger = logits_with("--vram-slots", 256, "--ram-slots", 256)
    assert_same_bits(logits_with("--vram-slots", 96, "--ram-slots", 160, "-b", 7), larger)
