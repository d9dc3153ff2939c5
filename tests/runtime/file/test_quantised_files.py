"""Files as llama-quantize writes them, against transformers on their dequantised weights."""

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from support.blocks import ALL_TYPES
from support.checkpoints import random_model, reference_logits, save_checkpoint
from support.convert.converter import convert
from support.gguf_files import read_gguf, write_gguf
from support.llama_cpp import llama
from support.measure import relative_error, row_errors
from support.small_model import Shape, small_metadata, small_tensors

PROMPT = list(b"Forty bytes, for the matrix arithmetic..")
SHAPE = Shape()
MIXES = ["Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K"]
MIXES += ["Q4_0", "Q5_0", "Q8_0", "IQ4_XS"]


@pytest.fixture(scope="module")
def reference():
    """A Qwen3 of the small model's shape, whose weights each test replaces."""
    return random_model(
        "qwen3_moe",
        hidden_size=SHAPE.width,
        num_attention_heads=SHAPE.heads,
        num_key_value_heads=SHAPE.kv_heads,
        head_dim=SHAPE.head_width,
        num_experts=SHAPE.experts,
        num_experts_per_tok=SHAPE.top_k,
        moe_intermediate_size=SHAPE.expert_width,
        rms_norm_eps=1e-6,
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0},
    )


@pytest.fixture(scope="module")
def unquantised(reference, tmp_path_factory):
    folder = save_checkpoint(reference, tmp_path_factory.mktemp("unquantised"))
    convert(str(folder), folder / "f16.gguf", Type.F16)
    return folder / "f16.gguf"


def load_dequantised(reference, tensors):
    stored = {name: tensor.values() for name, tensor in tensors.items()}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3MOE, SHAPE.layers)

    def take(name):
        name = name.removesuffix(".weight")
        if name.endswith("gate_up_proj"):
            return np.hstack([take(name.replace("gate_up", part)) for part in ("gate", "up")])
        return stored.pop(f"{names.get_name(name)}.weight")

    reference.load_state_dict({k: torch.from_numpy(take(k)) for k in reference.state_dict()})
    assert not stored


def assert_matches(program, reference, path, tensors):
    load_dequantised(reference, tensors)
    exact = program.evaluate(path, PROMPT, "--no-rounding", generate=8)
    assert relative_error(exact.logits, reference_logits(reference, exact.tokens)) < 1e-4
    # Rounding activations to 8 bits costs about 0.6% in each of the 19 products that lie in
    # series, and now and then changes a row's experts. Unrelated logits differ by more than 1.
    for prompt, generate in ((PROMPT, 0), (PROMPT[:1], 20)):
        fast = program.evaluate(path, prompt, generate=generate)
        assert np.median(row_errors(fast.logits, reference_logits(reference, fast.tokens))) < 0.08


@pytest.mark.parametrize("mix", MIXES)
def test_a_mix_from_llama_quantize_matches(program, reference, unquantised, tmp_path, mix):
    llama("quantize", unquantised, tmp_path / "mix.gguf", mix, 1)
    assert_matches(program, reference, tmp_path / "mix.gguf", read_gguf(tmp_path / "mix.gguf")[1])


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.name)
def test_random_blocks_of_one_type_match(program, reference, tmp_path, kind):
    shape = Shape(dense_type=kind, expert_types=((kind, kind),))
    tensors = small_tensors(shape)
    path = write_gguf(tmp_path / "blocks.gguf", small_metadata(shape), tensors)
    assert_matches(program, reference, path, tensors)
