"""The CPU shares a layer's misses with the bus: by rows, in passes of a few tokens, and in short
prompts. None of that changes a bit."""

import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model as v4
from support.measure import assert_same_bits
from support.program import Program
from support.shim import use_shim
from support.small_model import Shape, write_small_model

SHAPE = Shape(layers=3, experts=16, top_k=3, expert_types=((Type.IQ2_XXS, Type.Q2_K),))
EVERY = SHAPE.layers * SHAPE.experts
IN_RAM = ("--vram-slots", 12, "--ram-slots", EVERY, "--wait-fill", "--hot-list", "off")
PROMPT, GENERATE = list(b"Pager"), 24


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_small_model(tmp_path_factory.mktemp("sharing") / "model.gguf", SHAPE)


@pytest.fixture(scope="module")
def resident(model):
    return Program(model.parent).evaluate(model, PROMPT, generate=GENERATE)


def splitting(rows, **more):
    return {"DS4P_SPLIT_ROWS": str(rows), **more}


# ---- Split experts ----


@pytest.mark.sanitize
@pytest.mark.parametrize("rows", [0.01, 0.4, 1])
@pytest.mark.parametrize(("vram", "ram"), [(12, EVERY), (SHAPE.top_k, 20), (10, 14)])
def test_a_split_expert_keeps_its_bits(program, model, resident, rows, vram, ram):
    options = ("--vram-slots", vram, "--ram-slots", ram, "--wait-fill")
    env = splitting(rows, DS4P_JITTER="7")
    run = program.evaluate(model, PROMPT, *options, generate=GENERATE, env=env)
    assert_same_bits(run.logits, resident.logits)
    assert run.stats["decode"]["split_experts"] > 0


def test_no_byte_of_a_split_expert_crosses_the_bus_twice(program, model):
    """LRU admits every miss, so each must cross exactly once, in one piece or in two."""

    def copied_and_missed(env):
        options = (*IN_RAM, "--policy", "lru", "--prefetch", "off")
        stats = program.evaluate(model, PROMPT, *options, generate=GENERATE, env=env).stats
        experts = stats["bytes_copied"] * EVERY / stats["model"]["expert_bytes"]
        return experts - 12, stats["decode"]["ram_hits"] + stats["prefill"]["ram_hits"]

    copied, missed = copied_and_missed(splitting(0.5))
    assert copied == missed > 0


def test_a_split_expert_that_is_not_admitted_leaves_its_first_rows_in_ram(program, model):
    options = (*IN_RAM, "--cpu-experts", "on", "--prefetch", "off")
    whole, most, least = (
        program.evaluate(model, PROMPT, *options, generate=GENERATE, env=env).stats["bytes_copied"]
        for env in ({}, splitting(1), splitting(0.25))
    )
    assert whole < most < least


@pytest.mark.parametrize("rows", [0.4, 1])
def test_the_gpu_kernels_finish_a_split_expert(tmp_path, monkeypatch, rows):
    use_shim(monkeypatch)
    program = Program(tmp_path)
    path = v4.write_v4_model(tmp_path / "v4.gguf", v4.Shape(ratios=(0, 4)), v4.TWO_BIT)
    options = ("-c", 64, "--wait-fill", "--prefetch", "off")
    expected = program.evaluate(path, [7], *options, generate=3)
    run = program.evaluate(path, [7], *options, "--vram-slots", 4, generate=3, env=splitting(rows))
    assert_same_bits(run.logits, expected.logits)
    assert run.stats["decode"]["split_experts"] > 0


@pytest.mark.parametrize("rows", ["0", "1.5", "half"])
def test_a_bad_share_of_rows_is_refused(program, model, rows):
    refused = program.run(model, "--tokens", 1, env=splitting(rows), status=2)
    assert "DS4P_SPLIT_ROWS must be above 0 and at most 1" in refused.stderr


# ---- Several tokens ----


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Eight tokens choose more experts than one operation holds, and 128 more than the CPU is given
    at once. No layer is streamed."""
    sizes = {"width": 64, "heads": 1, "kv_heads": 1, "head_width": 32, "expert_width": 64}
    shape = Shape(2, experts=320, top_k=10, expert_types=((Type.Q8_0, Type.Q4_0),), **sizes)
    return write_small_model(tmp_path_factory.mktemp("sharing") / "wide.gguf", shape)


@pytest.mark.sanitize
@pytest.mark.parametrize("vram", [10, 400])
@pytest.mark.parametrize("length", [2, 8, 9, 128, 129])
def test_the_cpu_computes_misses_of_up_to_128_tokens(program, wide, length, vram):
    prompt = range(length)
    expected = program.evaluate(wide, prompt, generate=2)
    options = ("--vram-slots", vram, "--ram-slots", 640, "--wait-fill", "--cpu-experts", "on")
    run = program.evaluate(wide, prompt, *options, generate=2, env={"DS4P_JITTER": "3"})
    assert_same_bits(run.logits, expected.logits)
    assert (run.stats["prefill"]["cpu_experts"] > 0) == (length <= 128)


def test_a_pass_of_eight_tokens_has_the_bits_of_single_steps(program, wide):
    options = ("--vram-slots", 100, "--ram-slots", 640, "--wait-fill", "--cpu-experts", "on")
    singly = program.evaluate(wide, range(8), "-b", 1)
    assert_same_bits(program.evaluate(wide, range(8), *options).logits, singly.logits)
