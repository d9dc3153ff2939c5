"""A tiny model of every architecture, on each Radeon's own machine code."""

import numpy as np
import pytest
from cards import RadeonProgram, recorded_environment
from gguf import GGMLQuantizationType as Type
from interpreter import TARGETS
from support import deepseek4_heads
from support.architectures import AFTER_V4, listed_architectures, write_after_v4
from support.checkpoints import CHECKPOINT_SETTINGS, QWEN38, SETTINGS, reference_logits
from support.deepseek4_model import TWO_BIT, Shape, write_v4_model
from support.drafters import assert_drafter_changes_nothing
from support.gguf_files import read_gguf
from support.measure import assert_same_bits, relative_error, row_errors
from support.pairs import make_pair

PROMPT = list(b"Thirty-seven bytes make a long prompt")
V4_SHAPE = Shape(ratios=(0, 4, 128), window=8, index_top_k=3)
FEWEST_SLOTS = ("--vram-slots", 5, "--ram-slots", 9)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {
        name: make_pair(tmp_path_factory.mktemp(name), name, Type.Q8_0).path
        for name in (*SETTINGS, QWEN38)
    }
    made["deepseek4"] = write_v4_model(tmp_path_factory.mktemp("v4") / "v4.gguf", V4_SHAPE, TWO_BIT)
    return made | {name: write_after_v4(tmp_path_factory.mktemp(name), name) for name in AFTER_V4}


@pytest.fixture(
    params=[
        *SETTINGS,
        QWEN38,
        *AFTER_V4,
        pytest.param("deepseek4", marks=pytest.mark.every_combination),
    ]
)
def model(request, models):
    return models[request.param]


@pytest.fixture(params=TARGETS)
def radeon(request, tmp_path):
    # With no check at the start, a wrong kernel cannot be swapped for its portable form.
    variables = recorded_environment(request.param) | {"DS4P_KERNEL_CHECK": "off"}
    return RadeonProgram(tmp_path, variables)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {name: make_pair(tmp_path_factory.mktemp(name), name) for name in CHECKPOINT_SETTINGS}


def test_these_are_all_the_architectures(program, models, checkpoints):
    tested = [read_gguf(path)[0]["general.architecture"] for path in models.values()]
    tested += [
        program.evaluate(pair.path, [1]).stats["model"]["architecture"]
        for pair in checkpoints.values()
    ]
    assert {name.replace("-", "_") for name in tested} == listed_architectures()


@pytest.mark.parametrize("family", CHECKPOINT_SETTINGS)
def test_a_checkpoint_matches_transformers(radeon, checkpoints, family):
    pair = checkpoints[family]
    assert pair.error(radeon.evaluate(pair.path, PROMPT[:9], "--no-rounding", generate=2)) < 1e-4
    rounded = radeon.evaluate(pair.path, PROMPT[:9], "--wait-fill", generate=3)
    assert (
        np.median(row_errors(rounded.logits, reference_logits(pair.reference, rounded.tokens)))
        < 1e-2
    )


def test_unrounded_logits_match_the_cpu_backend(radeon, program, model):
    ours = radeon.evaluate(model, PROMPT, "--no-rounding", *FEWEST_SLOTS, generate=3)
    cpu = program.evaluate(model, ours.tokens, "--no-rounding")
    assert relative_error(ours.logits, cpu.logits) < 1e-4


@pytest.mark.parametrize(("length", "chunk"), [(5, 2), (len(PROMPT), 7)], ids=["decode", "matrix"])
def test_budgets_chunks_and_the_order_of_waves_change_no_bit(radeon, program, model, length, chunk):
    prompt = PROMPT[:length]
    roomy = radeon.evaluate(model, prompt, generate=4)
    backwards = {"DS4P_RADEON_BACKWARDS": "1"}
    tight = radeon.evaluate(model, prompt, *FEWEST_SLOTS, "-b", chunk, generate=4, env=backwards)
    assert_same_bits(tight.logits, roomy.logits)
    exact = program.evaluate(model, roomy.tokens, "--no-rounding")
    assert np.median(row_errors(roomy.logits, exact.logits)) < 0.1


def test_dspark_changes_nothing(radeon, models, tmp_path):
    head = deepseek4_heads.dspark(V4_SHAPE, TWO_BIT, layers=1).write(tmp_path / "dspark.gguf")
    assert_drafter_changes_nothing(radeon, models["deepseek4"], head, seed=1, generate=3)
