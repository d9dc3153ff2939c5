"""deepseek4 against transformers.

A near tie in the router or the indexer could fall either way on another device. The seeds here
leave every such choice a margin well above float rounding.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import program as runner
from support.deepseek4_model import TWO_BIT, Shape, Types, v4_metadata, v4_tensors
from support.deepseek4_reference import Reference, hadamard, round_fp4, round_fp8
from support.gguf_files import Tensor, write_gguf
from support.measure import relative_error, row_errors
from support.program import Program
from support.shim import use_shim

TOLERANCE = 1e-4
POSITIONS = 300


def random_tokens(count):
    return np.random.default_rng(0).integers(0, Shape.vocabulary, count).tolist()


class Case:
    """One model, as a file for us and as a module for transformers."""

    def __init__(self, folder, shape, types):
        self.shape, self.tensors = shape, v4_tensors(shape, types)
        self.path = write_gguf(folder / "v4.gguf", v4_metadata(shape), self.tensors)
        self.reference = Reference(shape, self.tensors)
        self.program = Program(folder)

    def evaluate(self, prompt, *options, generate=0):
        return self.program.evaluate(self.path, prompt, *options, generate=generate)

    def error(self, prompt, *options, generate=0):
        ours = self.evaluate(prompt, "--no-rounding", *options, generate=generate)
        return relative_error(ours.logits, self.reference.logits(ours.tokens))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("v4"), Shape(), Types())


@pytest.fixture(scope="module")
def prefill(case):
    return case.evaluate(random_tokens(POSITIONS), "--no-rounding")


def test_prefill_matches(case, prefill):
    assert relative_error(prefill.logits, case.reference.logits(prefill.tokens)) < TOLERANCE


@pytest.mark.parametrize("batch", [1, 37])
def test_a_prompt_in_pieces_matches(case, batch):
    assert case.error(random_tokens(POSITIONS), "-b", batch) < TOLERANCE


@pytest.mark.parametrize("prompt", [1, 250])
def test_generated_tokens_match(case, prompt):
    assert case.error(random_tokens(prompt), generate=POSITIONS + 1 - prompt) < TOLERANCE


def test_a_step_of_several_tiles_matches(tmp_path):
    case = Case(tmp_path, Shape(ratios=(128, 4), hashed_layers=1), Types())
    assert case.error(random_tokens(1100), "-b", 1030) < TOLERANCE


SHAPES = {
    "published heads": Shape(
        ratios=(4, 128), hashed_layers=1, heads=8, head_size=512, index_heads=64, index_size=128
    ),
    "awkward": Shape(
        ratios=(4, 0, 128),
        hashed_layers=0,
        width=72,
        streams=3,
        heads=3,
        head_size=96,
        rotary=32,
        latent=40,
        groups=3,
        group_size=8,
        window=21,
        index_heads=27,
        index_size=32,
        index_top_k=5,
        experts=5,
        top_k=2,
        expert_width=24,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_dimensions_come_from_the_file(tmp_path, name):
    case = Case(tmp_path, SHAPES[name], Types())
    assert case.error(random_tokens(POSITIONS), "-b", 100, generate=8) < TOLERANCE


FOUR_BIT, MXFP4 = (Type.Q4_K, Type.Q4_K), (Type.MXFP4, Type.MXFP4)
FILES = {
    "2-bit": TWO_BIT,
    "4-bit": replace(TWO_BIT, experts=(FOUR_BIT,)),
    "MXFP4": replace(TWO_BIT, experts=(MXFP4,)),
    "mixed": replace(TWO_BIT, experts=(*TWO_BIT.experts * 3, FOUR_BIT)),
    "mainline BF16": Types(Type.Q8_0, Type.BF16, Type.BF16, (MXFP4,)),
    "mainline F32": Types(Type.Q8_0, Type.F32, Type.BF16, (MXFP4,)),
    "mainline Q8_0": Types(Type.Q8_0, Type.Q8_0, Type.BF16, (MXFP4,)),
}


@pytest.mark.parametrize("name", FILES)
def test_quantised_files_match_their_dequantised_weights(tmp_path, name):
    shape = Shape(shared_limit=0.75) if name.startswith("mainline") else Shape()
    case = Case(tmp_path, shape, FILES[name])
    assert case.error(random_tokens(POSITIONS), generate=8) < TOLERANCE


def test_a_token_may_be_hashed_to_one_expert_twice(program, tmp_path):
    """Pruned models point several choices at one survivor."""
    shape = Shape(ratios=(0,), hashed_layers=1)
    table = np.random.default_rng(0).integers(0, 2, (shape.vocabulary, shape.top_k))
    tensors = v4_tensors(shape, Types())
    tensors["blk.0.ffn_gate_tid2eid.weight"] = Tensor.of(table, Type.I32)
    path = write_gguf(tmp_path / "v4.gguf", v4_metadata(shape), tensors)
    ours = program.evaluate(path, random_tokens(40), "--no-rounding", generate=8)
    assert relative_error(ours.logits, Reference(shape, tensors).logits(ours.tokens)) < TOLERANCE


def with_transposed_mixing(tensors):
    order = np.r_[0:8, 8 + np.arange(16).reshape(4, 4).T.ravel()]
    names = ["blk.2.hc_attn_fn.weight", "blk.2.hc_attn_base.weight"]
    return tensors | {name: Tensor.of(tensors[name].values()[order]) for name in names}


def test_a_transposed_mixing_matrix_would_be_noticed(case, prefill):
    wrong = Reference(case.shape, with_transposed_mixing(case.tensors)).logits(prefill.tokens)
    assert relative_error(prefill.logits, wrong) > 100 * TOLERANCE


def test_a_missing_inverse_rotation_would_be_noticed(case, prefill):
    wrong = case.reference.logits(prefill.tokens, rotate_back=False)
    assert relative_error(prefill.logits, wrong) > 100 * TOLERANCE


@pytest.mark.parametrize(
    "change",
    [
        {"window": 127},
        {"index_top_k": 9},
        {"yarn_factor": 1.0},
        {"limit": 9.0},
        {"shared_limit": 9.0},
    ],
    ids=str,
)
def test_a_wrong_setting_would_be_noticed(case, prefill, change):
    wrong = Reference(replace(case.shape, **change), case.tensors).logits(prefill.tokens)
    assert relative_error(prefill.logits, wrong) > 100 * TOLERANCE


ROUND_KEYS = partial(round_fp8, rotary=Shape.rotary)


def round_indexer(rows):
    return round_fp4(hadamard(rows))


@pytest.mark.parametrize("ratio", [0, 4, 128])
def test_rounded_state_matches_a_reference_that_rounds_alike(tmp_path, ratio):
    """Decoding with float weights rounds nothing but the state. A value that lies on a boundary
    may round either way, so there is one layer, in which that cannot spread, and the tolerance
    is asked of most positions."""
    case = Case(tmp_path, Shape(ratios=(ratio,), hashed_layers=1), Types())
    ours = case.evaluate(random_tokens(8), generate=POSITIONS)

    def share_matching(keys, indexer):
        return np.mean(
            row_errors(ours.logits, case.reference.logits(ours.tokens, keys, indexer)) < TOLERANCE
        )

    assert share_matching(ROUND_KEYS, round_indexer) > 0.9
    assert share_matching(None, round_indexer) < 0.1
    if ratio == 4:
        assert share_matching(ROUND_KEYS, None) < 0.6
        assert share_matching(ROUND_KEYS, round_fp4) < 0.6


@pytest.fixture(params=["tested", "shim"])
def prompt_tolerance(request, monkeypatch):
    """Chooses the device. A GPU multiplies a prompt in halves, which also tips some roundings."""
    if request.param == "shim":
        use_shim(monkeypatch)
    return TOLERANCE if runner.DEVICE == "cpu" else 1e-2


@pytest.mark.parametrize("ratio", [0, 4, 128])
def test_a_prompt_matches_a_reference_that_rounds_alike(tmp_path, prompt_tolerance, ratio):
    """As above, in matrix arithmetic. The window is short, so that each of its keys counts."""
    shape = Shape(ratios=(ratio,), hashed_layers=1, window=8)
    case = Case(tmp_path, shape, Types())
    ours = case.evaluate(random_tokens(40 + ratio), "-b", 27, "-c", 256)

    def share_matching(reference):
        theirs = reference.logits(ours.tokens, ROUND_KEYS, round_indexer)
        errors = row_errors(ours.logits, theirs)[shape.window :]
        return np.mean(errors < prompt_tolerance)

    assert share_matching(case.reference) > 0.9
    assert share_matching(Reference(replace(shape, window=7), case.tensors)) < 0.1
