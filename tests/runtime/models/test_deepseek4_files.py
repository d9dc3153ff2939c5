"""The forms that deepseek4 files come in, and the promise that placement changes no bit."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from support.deepseek4_model import TWO_BIT, Shape, Types, v4_metadata, v4_tensors, write_v4_model
from support.gguf_files import Tensor, write_gguf
from support.llama_cpp import recent_llama_logits
from support.measure import assert_same_bits, relative_error, row_errors
from support.program import Program

SHAPE = Shape()
MIXED = replace(TWO_BIT, experts=(*TWO_BIT.experts * 3, (Type.Q4_K, Type.Q4_K)))
TOKENS = np.random.default_rng(1).integers(0, SHAPE.vocabulary, 270).tolist()
SHORT = TOKENS[:40]


@pytest.fixture(scope="module")
def tensors():
    return v4_tensors(SHAPE, MIXED)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_v4_model(tmp_path_factory.mktemp("v4") / "v4.gguf", SHAPE, MIXED)


@pytest.fixture(scope="module")
def short_logits(model):
    return Program(model.parent).evaluate(model, SHORT).logits


@pytest.fixture(scope="module")
def long_logits(model):
    return Program(model.parent).evaluate(model, TOKENS, generate=12).logits


def metadata_with(changes):
    """A value of None removes its key."""
    metadata = v4_metadata(SHAPE) | {f"deepseek4.{key}": value for key, value in changes.items()}
    return {key: value for key, value in metadata.items() if value is not None}


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(("--vram-slots", 8, "--ram-slots", 8, "-b", 61), marks=pytest.mark.sanitize),
        ("--vram-slots", 12, "--ram-slots", 32, "-b", 9),
        ("--vram-slots", 8, "--ram-slots", 12, "-b", 128),
        ("-b", 1, "-c", 288),
        ("-b", 8, "-c", 131072, "-t", 3),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_budgets_chunks_and_timing_change_no_bit(program, model, long_logits, options):
    run = program.evaluate(model, TOKENS, *options, generate=12, env={"DS4P_JITTER": "7"})
    assert_same_bits(run.logits, long_logits)
    if "--vram-slots" in options:
        assert run.stats["decode"]["vram_hits"] < run.stats["decode"]["uses"]


def test_a_short_request_has_the_same_bits_in_any_pieces(program, model):
    whole = program.evaluate(model, TOKENS[:8], generate=40)
    pieces = program.evaluate(model, TOKENS[:8], "-b", 3, generate=40)
    assert_same_bits(pieces.logits, whole.logits)


def test_rounding_moves_the_logits_a_little(program, model, long_logits):
    exact = program.evaluate(model, TOKENS, "--no-rounding").logits
    assert 1e-3 < np.median(row_errors(long_logits[: len(TOKENS)], exact)) < 0.1


@pytest.mark.slow
def test_llama_cpp_reads_the_same_file_and_agrees(program, tmp_path):
    # llama.cpp crashes if the indexer's heads are as large as the attention's.
    path = write_v4_model(tmp_path / "v4.gguf", Shape(head_size=256, index_size=128), Types())
    theirs = recent_llama_logits(path, TOKENS)
    assert relative_error(program.evaluate(path, TOKENS, "--no-rounding").logits, theirs) < 1e-4


EQUIVALENT_METADATA = {
    "absent keys": dict.fromkeys(
        [
            "vocab_size",
            "nextn_predict_layers",
            "attention.value_length",
            "rope.scaling.yarn_beta_fast",
            "rope.scaling.yarn_beta_slow",
        ]
    ),
    "other integers": {
        "attention.compress_ratios": gguf.GGUFValue(
            [*SHAPE.ratios, 0, 0, 0], Kind.ARRAY, Kind.UINT32
        ),
        "attention.head_count": gguf.GGUFValue(SHAPE.heads, Kind.UINT64),
        "attention.sliding_window": gguf.GGUFValue(SHAPE.window, Kind.INT16),
        "hash_layer_count": gguf.GGUFValue(SHAPE.hashed_layers, Kind.UINT8),
    },
    "clamps": {"swiglu_clamp_exp": SHAPE.limit, "swiglu_clamp_shexp": [SHAPE.limit] * 4},
}


@pytest.mark.parametrize("name", EQUIVALENT_METADATA)
def test_equivalent_metadata_gives_the_same_bits(program, tmp_path, tensors, short_logits, name):
    path = write_gguf(tmp_path / "v4.gguf", metadata_with(EQUIVALENT_METADATA[name]), tensors)
    assert_same_bits(program.evaluate(path, SHORT).logits, short_logits)


@pytest.mark.sanitize
def test_an_embedded_draft_layer_is_left_out(program, tmp_path, tensors, short_logits):
    draft = {k.replace("blk.0.", "blk.4."): t for k, t in tensors.items() if "blk.0." in k}
    draft["blk.4.nextn.eh_proj.weight"] = Tensor.of(np.ones((SHAPE.width, 2 * SHAPE.width)))
    metadata = metadata_with({"block_count": 5, "swiglu_clamp_exp": [SHAPE.limit] * 5})
    path = write_gguf(tmp_path / "v4.gguf", metadata, tensors | draft)
    assert_same_bits(program.evaluate(path, SHORT).logits, short_logits)


def test_shards_in_any_order_after_one_of_metadata(program, tmp_path, tensors, short_logits):
    backwards = dict(reversed(tensors.items()))
    path = write_gguf(
        tmp_path / "v4.gguf", v4_metadata(SHAPE), backwards, 50, bare_first_shard=True
    )
    assert gguf.GGUFReader(path).tensors == []
    assert_same_bits(program.evaluate(path, SHORT).logits, short_logits)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("attention.key_length", 1024, "is 1024, and we support at most 512"),
        ("attention.key_length", 100, "is 100, and we support multiples of 32"),
        ("attention.head_count", 5, "is 5, and we support multiples of 2"),
        ("attention.head_count_kv", 2, "is 2, and we support only 1"),
        ("rope.dimension_count", 32, "by a multiple of 64"),
        ("attention.indexer.key_length", 96, "only powers of two"),
        ("attention.compress_ratios", [0, 4, 16, 4], "has 16 for layer 2"),
        ("attention.compress_ratios", [0, 4], "no number for layer 2"),
        ("hyper_connection.count", 8, "at most 4"),
        ("expert_gating_func", 2, "only 4"),
        ("attention.q_lora_rank", None, ""),
    ],
)
def test_a_setting_we_cannot_honour_is_named(program, tmp_path, tensors, key, value, message):
    path = write_gguf(tmp_path / "v4.gguf", metadata_with({key: value}), tensors)
    error = program.run(path, "--tokens", "1", status=1).stderr
    assert key in error and message in error


def test_a_tensor_under_another_name_is_named(program, tmp_path, tensors):
    renamed = {name.replace("indexer.proj", "indexer_proj"): t for name, t in tensors.items()}
    path = write_gguf(tmp_path / "v4.gguf", v4_metadata(SHAPE), renamed)
    assert "blk.1.indexer.proj.weight" in program.run(path, "--tokens", "1", status=1).stderr
