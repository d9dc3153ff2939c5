"""Other spellings of a model run with its logits, and those that we do not read are named."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model as v4
from support.blocks import random_tensor
from support.gguf_files import Tensor, renumber_type, write_gguf
from support.measure import assert_same_bits, relative_error
from support.newer_types import NewerType
from support.processes import only_error
from support.small_model import Shape, small_metadata, small_tensors

F8, MXFP8, Q2_0 = NewerType.F8_E4M3, NewerType.MXFP8, NewerType.Q2_0
PROMPT = list(range(3, 15))
SHAPE = Shape(layers=2)
V4 = v4.Shape(ratios=(0, 4), hashed_layers=1)
PAGED = ("--vram-slots", 6, "--ram-slots", 6)

pytestmark = pytest.mark.sanitize


def all_in(kind):
    return small_tensors(replace(SHAPE, dense_type=kind, expert_types=((kind, kind),)))


def as_floats(tensors):
    return {n: t if t.type == Type.I32 else Tensor.of(t.values()) for n, t in tensors.items()}


def stacked(tensors, whole, parts, axis=0):
    """Fuses those parts of each layer."""
    fused = dict(tensors)
    for layer in range(SHAPE.layers):
        taken = [fused.pop(f"blk.{layer}.{part}.weight") for part in parts]
        data = np.concatenate([tensor.data for tensor in taken], axis)
        fused[f"blk.{layer}.{whole}.weight"] = Tensor(taken[0].type, data)
    return fused


@pytest.fixture
def write(tmp_path):
    def written(tensors, metadata=None, **options):
        return write_gguf(
            tmp_path / "m.gguf", metadata or small_metadata(SHAPE), tensors, **options
        )

    return written


@pytest.fixture
def logits(program):
    return lambda path, *options: (
        program.evaluate(path, PROMPT, *PAGED, *options, generate=3).logits
    )


@pytest.fixture
def refusal(program):
    def message(path):
        said = only_error(program.run(path, "--tokens", "1", status=1))
        assert not any(word in said for word in ("damaged", "truncated", "again"))
        return said

    return message


def test_v4_vision_exp_runs_as_a_text_model(write, logits):
    tensors, bias = v4.v4_tensors(V4, v4.TWO_BIT), Tensor.of(np.arange(V4.experts))
    names = ["blk.0.exp_probs_b.bias", "blk.0.exp_probs_b_vl.bias", "blk.1.exp_probs_b_vl.bias"]
    plain = logits(write(tensors, v4.v4_metadata(V4)))
    assert_same_bits(logits(write(tensors | dict.fromkeys(names, bias), v4.v4_metadata(V4))), plain)


@pytest.mark.parametrize("kind", [Type.F32, Type.Q4_K, F8, MXFP8], ids=lambda kind: kind.name)
def test_fusing_matrices_changes_no_bit(write, logits, kind):
    tensors = all_in(kind)
    fused = stacked(tensors, "attn_qkv", ["attn_q", "attn_k", "attn_v"])
    fused = stacked(fused, "ffn_gate_up_exps", ["ffn_gate_exps", "ffn_up_exps"], axis=1)
    assert_same_bits(logits(write(fused)), logits(write(tensors)))


def test_fp8_is_multiplied_by_its_scales(write, logits):
    tensors, rng = all_in(F8), np.random.default_rng(0)
    floats = as_floats(tensors)
    for name in [name for name, t in tensors.items() if t.type == F8 and "embd" not in name]:
        values, stem = floats[name].values(), name.removesuffix(".weight")
        scales = rng.uniform(0.5, 1.5, (*values.shape[:-2], 1, 1)).astype(np.float32)
        floats[name] = Tensor.of(values * scales)
        tensors[f"{stem}.scale"] = Tensor.of(scales.ravel())
        tensors[f"{stem}.input_scale"] = Tensor.of(3 * scales.ravel())
    tensors |= {f"blk.0.attn_{part}.{part}_scale": Tensor.of(np.full(1, 7)) for part in "kv"}
    expected = logits(write(floats), "--no-rounding")
    assert relative_error(logits(write(tensors), "--no-rounding"), expected) < 1e-5


@pytest.mark.parametrize("kind", [F8, MXFP8, Q2_0], ids=lambda kind: kind.name)
def test_v4_runs_in_the_newer_types(write, logits, kind):
    tensors = v4.v4_tensors(V4, v4.Types(kind, kind, kind, ((kind, kind),)))
    ours = logits(write(tensors, v4.v4_metadata(V4)), "--no-rounding")
    expected = logits(write(as_floats(tensors), v4.v4_metadata(V4)), "--no-rounding")
    assert relative_error(ours, expected) < 1e-4


@pytest.mark.parametrize("which", ["all", "the table, last", "every other"])
def test_mxfp8_under_fp8s_id_is_told_by_its_extent(write, logits, which):
    tensors, others = all_in(MXFP8), all_in(F8)
    if which == "the table, last":
        tensors = with_mxfp8_last(others)
    elif which == "every other":
        tensors |= dict(list(others.items())[::2])
    path = write(tensors)
    expected = logits(path)
    assert_same_bits(logits(renumber_type(path, tensors, MXFP8, F8)), expected)


def with_mxfp8_last(others):
    del others["token_embd.weight"]
    return others | {"token_embd.weight": all_in(MXFP8)["token_embd.weight"]}


@pytest.mark.parametrize("others", [Type.Q8_0, F8], ids=lambda kind: kind.name)
def test_mxfp8_that_is_cut_short_is_not_taken_for_fp8(program, write, others):
    tensors = with_mxfp8_last(all_in(others))
    path = renumber_type(write(tensors), tensors, MXFP8, F8)
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in only_error(program.run(path, "--tokens", "1", status=1))


@pytest.mark.parametrize("number", [MXFP8, F8])
def test_a_header_alone_gives_a_plan(program, write, number):
    tensors = with_mxfp8_last(all_in(F8) | {"blk.0.attn_q.scale": Tensor.of(np.ones(1))})
    path = renumber_type(write(tensors), tensors, MXFP8, number)
    path.write_bytes(path.read_bytes()[:20000])
    program("plan", "-m", path, "--gpu-memory", "24G", "--system-memory", "64G")
    assert "truncated" in only_error(program.run(path, "--tokens", "1", status=1))


@pytest.mark.parametrize(
    ("number", "row_bytes", "name"),
    [
        (42, 68, "groups of 128"),
        (42, 258, "F8_E4M3_B128"),
        (139, 144, "ik_llama.cpp"),
        (43, 112, "fork's type"),
    ],
)
def test_a_forks_type_is_refused_by_name(write, refusal, number, row_bytes, name):
    """Written as bytes, and then given its true width of 256."""
    tensors = small_tensors(SHAPE)
    tensors["blk.0.attn_q.weight"] = Tensor(F8, np.zeros((256, row_bytes), np.uint8))
    path = renumber_type(write(tensors), tensors, F8, number)
    before = b"attn_q.weight\2\0\0\0"
    path.write_bytes(
        path.read_bytes().replace(
            before + row_bytes.to_bytes(8, "little"), before + (256).to_bytes(8, "little"), 1
        )
    )
    assert name in refusal(path)


def test_a_file_quantised_from_fp8_is_refused_with_the_way_out(write, refusal):
    scale = {"blk.1.attn_v.scale": Tensor.of(np.ones(1))}
    assert "--fp8-as-q8" in refusal(write(small_tensors(SHAPE) | scale))


def test_early_forks_v4_is_refused_by_name(write, refusal):
    tensors = {
        n.replace("attn_kv.", "attn_kv_latent."): t
        for n, t in v4.v4_tensors(V4, v4.Types()).items()
    }
    metadata = {key: v for key, v in v4.v4_metadata(V4).items() if "hyper_connection" not in key}
    assert "dialect of early forks" in refusal(write(tensors, metadata))


def test_a_draft_head_is_named(write, refusal):
    tensors = {
        n.replace("blk.1.", "blk.43."): t
        for n, t in v4.v4_tensors(V4, v4.Types()).items()
        if "blk.0." not in n
    }
    tensors["blk.43.nextn.enorm.weight"] = Tensor.of(np.ones(V4.width))
    metadata = v4.v4_metadata(V4) | {"deepseek4.block_count": 44}
    assert "draft head" in refusal(write(tensors, metadata))


def test_mixtrals_old_files_are_named(write, refusal):
    tensors = {name: t for name, t in small_tensors(SHAPE).items() if "_exps" not in name}
    tensors["blk.0.ffn_gate.0.weight"] = random_tensor(np.random.default_rng(0), (8, 8), Type.F32)
    assert "tensors for each expert" in refusal(write(tensors))


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"prism.hadamard.version": 1}, "Hadamard"),
        ({"reap.enabled": True, "reap.layout": "ds4-padded-v1"}, "ds4-padded-v1"),
        (
            {"reap.enabled": True, "reap.layout": "ds4-compact-v1", "reap.layer.policy": [1, 3]},
            "switches a layer's experts off",
        ),
    ],
)
def test_a_dialect_that_would_be_misread_is_refused(write, refusal, keys, name):
    assert name in refusal(write(small_tensors(SHAPE), small_metadata(SHAPE) | keys))


@pytest.mark.parametrize("lacks", ["qwen3moe.attention.head_count", "blk.1.attn_v.weight"])
def test_an_unknown_dialect_is_not_called_damaged(write, refusal, lacks):
    tensors, metadata = small_tensors(SHAPE), small_metadata(SHAPE)
    assert tensors.pop(lacks, None) or metadata.pop(lacks)
    message = refusal(write(tensors, metadata))
    assert lacks in message and "forked converter" in message
