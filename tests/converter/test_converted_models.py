"""A tiny model of every architecture, as llama.cpp's own converter and quantiser write it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import v4_checkpoint as v4
from support.architectures import AFTER_V4, listed_architectures
from support.checkpoints import (
    ALL_SETTINGS,
    QWEN38,
    random_model,
    reference_logits,
    save_checkpoint,
)
from support.deepseek4_reference import Reference
from support.llama_cpp import recent_llama_logits, recent_llama_quantise
from support.measure import assert_same_bits, relative_error, row_errors
from support.published import LAYOUTS, MLP, Layout, fp8_tensor, method, publish
from support.qwen38 import mend_ratios

TOLERANCE = 1e-4
PROMPT = list(b"Forty bytes, past a tile and the windows")
PAGED = ("--vram-slots", 9, "--ram-slots", 9)
# The K and IQ types need rows of 256.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
CHANGES = {
    "qwen3_moe": {"moe_intermediate_size": 256},
    "olmoe": {"num_attention_heads": 4, "num_key_value_heads": 4},
    "granitemoe": {"num_attention_heads": 4, "num_key_value_heads": 2},
    "mixtral": {"num_attention_heads": 4},
    "gpt_oss": {},
    "qwen3_5_moe_text": {
        "moe_intermediate_size": 256,
        "layer_types": ["linear_attention", "full_attention"],
        "full_attention_interval": 2,
        # As published. llama.cpp also uses it where transformers has a fixed 1e-6.
        "rms_norm_eps": 1e-6,
    },
    "glm4_moe": {"moe_intermediate_size": 256},
    "minimax_m2": {"scoring_func": "sigmoid"},
    "llama": {"num_attention_heads": 4},
    "qwen3": {},
}
CHANGES["qwen3_next"] = CHANGES["qwen3_5_text"] = CHANGES["qwen3_5_moe_text"]
CHANGES[QWEN38] = CHANGES["qwen3_next"] | {"ple_layer_ids": [1], "ple_embed_dim": 256}
HAVE_HEADS = (QWEN38, "qwen3_5_moe_text", "qwen3_5_text", "qwen3_next", "glm4_moe")


@dataclass(frozen=True)
class Converted:
    folder: Path
    options: tuple[str, ...]
    path: Path
    reference: Callable


def options_for(model_type):
    return ("--outtype", "f32", *["--no-mtp"] * (model_type in HAVE_HEADS))


@pytest.fixture(scope="module", params=[*ALL_SETTINGS, "deepseek_v4"])
def converted(request, tmp_path_factory, convert):
    model_type, folder = request.param, tmp_path_factory.mktemp(request.param)
    if model_type == "deepseek_v4":
        v4.write_v4_checkpoint(folder)
        reference = Reference(v4.SHAPE, v4.TENSORS).logits
    else:
        model = random_model(model_type, **WIDE | CHANGES[model_type])
        save_checkpoint(model, folder)
        reference = partial(reference_logits, model)
    options = options_for(model_type)
    return Converted(folder, options, convert(folder, folder / "f32.gguf", *options), reference)


def test_every_architecture_is_here():
    # With V4, and llama twice. The rest are in test_after_v4.py.
    assert len(listed_architectures() - set(AFTER_V4)) == len(ALL_SETTINGS)


def test_the_converters_file_matches_transformers(program, converted):
    ours = program.evaluate(converted.path, PROMPT, "--no-rounding", *PAGED, generate=4)
    assert relative_error(ours.logits, converted.reference(ours.tokens)) < TOLERANCE


def test_fusing_changes_no_bit(program, convert, converted, tmp_path):
    options = [*converted.options, "--fuse-qkv"]
    options += ["--fuse-gate-up-exps"] * converted.folder.name.startswith(
        ("qwen3_5_moe", "qwen3_next")
    )  # it fails for the others
    fused = convert(converted.folder, tmp_path / "fused.gguf", *options)
    if b"deepseek4" not in (header := fused.read_bytes()[: 1 << 16]):
        assert b"blk.1.attn_qkv.weight" in header
    runs = [program.evaluate(path, PROMPT, *PAGED, generate=4) for path in (fused, converted.path)]
    assert_same_bits(runs[0].logits, runs[1].logits)


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q2_0"])
def test_the_quantisers_file_matches_llama_cpp(program, converted, tmp_path, mix):
    """llama.cpp rounds no activations only with float weights, so it expands the file first."""
    path = recent_llama_quantise(
        mend_ratios(shutil.copy(converted.path, tmp_path)), tmp_path / "quantised.gguf", mix
    )
    theirs = recent_llama_logits(recent_llama_quantise(path, tmp_path / "f32.gguf", "F32"), PROMPT)
    exact = program.evaluate(path, PROMPT, "--no-rounding", *PAGED)
    assert relative_error(exact.logits, theirs) < TOLERANCE
    assert relative_error(exact.logits, converted.reference(PROMPT)) > 100 * TOLERANCE
    fast = program.evaluate(path, PROMPT, *PAGED)
    assert np.median(row_errors(fast.logits, theirs)) < 0.08


def test_v4_vision_exp_runs_as_a_text_model(program, convert, tmp_path):
    path = convert(v4.write_v4_checkpoint(tmp_path, vision=True), tmp_path / "vision.gguf")
    assert b"blk.0.exp_probs_b_vl.bias" in path.read_bytes()
    ours = program.evaluate(path, PROMPT, "--no-rounding")
    assert relative_error(ours.logits, Reference(v4.SHAPE, v4.TENSORS).logits(PROMPT)) < TOLERANCE


@pytest.mark.parametrize("model_type", ["qwen3_moe", "qwen3_5_moe_text"])
def test_fp8_that_the_converter_keeps_matches_transformers(program, convert, tmp_path, model_type):
    layout = Layout(model_type, fp8_tensor, fp8_tensor, MLP, config=method("fp8"))
    model = random_model(model_type, **WIDE | CHANGES[model_type])
    pair = publish(model, layout, tmp_path, shards=1)
    path = convert(tmp_path, tmp_path / "fp8.gguf", *options_for(model_type), "--outtype", "auto")
    assert b"blk.1.ffn_up_exps.scale" in path.read_bytes()
    assert (
        pair.error(program.evaluate(path, PROMPT, "--no-rounding", *PAGED, generate=4)) < TOLERANCE
    )


def test_gpt_oss_as_published_matches_transformers(program, convert, tmp_path):
    pair = publish(random_model("gpt_oss"), LAYOUTS["mxfp4"], tmp_path, shards=1)
    path = convert(tmp_path, tmp_path / "mxfp4.gguf", *options_for("gpt_oss"))
    assert (
        pair.error(program.evaluate(path, PROMPT, "--no-rounding", *PAGED, generate=4)) < TOLERANCE
    )
