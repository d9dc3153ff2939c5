"""Values that are finite in transformers give finite logits here."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import deepseek4_model as v4
from support.deepseek4_reference import Reference
from support.gguf_files import Tensor, write_gguf
from support.measure import relative_error
from support.shim import use_shim
from support.small_model import Shape, small_metadata, small_tensors

PROMPT = list(range(2, 14))
QWEN3 = Shape(layers=1, dense_type=Type.F32)
V4 = v4.Shape(ratios=(4,), hashed_layers=1, experts=4, top_k=2)


@pytest.fixture(params=["tested", "shim"], autouse=True)
def device(request, monkeypatch):
    if request.param == "shim":
        use_shim(monkeypatch)


def scaled(tensors, name, factor):
    return tensors | {name: Tensor.of(tensors[name].values() * factor)}


def test_a_router_whose_chosen_scores_are_zero_matches_transformers(program, tmp_path):
    tensors = scaled(v4.v4_tensors(V4, v4.Types()), "blk.0.ffn_gate_inp.weight", 1e5)
    path = write_gguf(tmp_path / "m.gguf", v4.v4_metadata(V4), tensors)
    ours = program.evaluate(path, PROMPT, "--no-rounding", "-c", 64, generate=4)
    assert relative_error(ours.logits, Reference(V4, tensors).logits(ours.tokens)) < 1e-3


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("attn_v", 3e4),
        ("attn_k_norm", 1e6),
        ("attn_q_norm", 1e6),
        ("attn_norm", 1e7),
        ("ffn_norm", 1e7),
        ("v4 attn_kv_a_norm", 1e7),
        ("v4 attn_compressor_norm", 1e7),
        ("v4 indexer_compressor_norm", 1e7),
        ("v4 attn_q_a_norm", 1e7),
    ],
)
def test_values_beyond_a_halfs_range_give_finite_logits(program, tmp_path, name, factor):
    if name.startswith("v4"):
        metadata, tensors = v4.v4_metadata(V4), v4.v4_tensors(V4, v4.Types())
    else:
        metadata, tensors = small_metadata(QWEN3), small_tensors(QWEN3)
    tensors = scaled(tensors, f"blk.0.{name.split()[-1]}.weight", factor)
    path = write_gguf(tmp_path / "m.gguf", metadata, tensors)
    assert np.isfinite(program.evaluate(path, [*PROMPT * 4], "-c", 64, generate=3).logits).all()
