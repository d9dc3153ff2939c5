"""GLM-5.3 and DeepSeek V4.1, as llama.cpp's own converter and quantiser write them."""

import json

import torch
import v4_checkpoint as v4
from gguf import GGMLQuantizationType as Type
from safetensors.torch import save_file
from support import deepseek41_model as v41
from support import glm5_model as glm5
from support.bare_checkpoint import tokenizer_files
from support.checkpoints import save_checkpoint
from support.deepseek4_model import Types
from support.glm5_reference import glm5_logits, glm5_reference
from support.llama_cpp import recent_llama_logits, recent_llama_quantise
from support.measure import relative_error

TOLERANCE = 1e-4
VOCABULARY, MAPPED = 260, 108  # of the tiny tokenizer
PROMPT = list(b"Forty bytes, past a tile and the windows")
V41_NAMES = v4.NAMES | {
    "indexer.attn_k": "attn.indexer.wk.weight",
    "indexer.k_norm": "attn.indexer.k_norm.weight",
    "engram_kv": "engram.wkv.weight",
    "engram_gate": "engram.q_weight",
}


def test_glm5_matches_transformers_and_when_quantised_llama_cpp(program, convert, tmp_path):
    shape = glm5.Shape(attends=(False, True), dense_width=256)
    model = glm5_reference(shape, glm5.glm5_tensors(shape, Types(), False))
    config = json.loads((save_checkpoint(model, tmp_path) / "config.json").read_text())
    # The published config.json has these, and transformers does not write them.
    config["text_config"] |= {
        "linear_attn_config": {
            "num_heads": shape.heads,
            "head_dim": shape.linear_size,
            "short_conv_kernel_size": 4,
            "gate_lower_bound": -5.0,
        },
        "mla_use_nope": True,
        "first_k_dense_replace": shape.dense_blocks,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    path = convert(tmp_path, tmp_path / "glm5.gguf", "--outtype", "f32")
    ours = program.evaluate(path, PROMPT, "--no-rounding", generate=4)
    assert relative_error(ours.logits, glm5_logits(model, ours.tokens)) < TOLERANCE

    path = recent_llama_quantise(path, tmp_path / "quantised.gguf", "Q4_K_M")
    theirs = recent_llama_logits(recent_llama_quantise(path, tmp_path / "f32.gguf", "F32"), PROMPT)
    assert (
        relative_error(program.evaluate(path, PROMPT, "--no-rounding").logits, theirs) < TOLERANCE
    )


def write_v41_checkpoint(folder, shape):
    stored = {}
    for name, tensor in v41.v41_tensors(shape, Types(experts=((Type.MXFP4,) * 2,))).items():
        name, prefix = name.removesuffix(".weight"), ""
        if name.startswith("blk."):
            _, layer, name = name.split(".", 2)
            prefix = f"layers.{layer}."
        if name.endswith("_exps"):
            stored |= v4.fp4_experts(prefix, v4.PARTS[name.split("_")[1]], tensor)
        elif name in V41_NAMES:
            stored[prefix + V41_NAMES[name]] = tensor.values()
    stored = {name: torch.tensor(values) for name, values in stored.items()}
    generator = torch.Generator().manual_seed(0)
    for layer, rows in zip(shape.engram_layers, v41.table_rows(shape), strict=True):
        table = torch.randn(rows, v41.ROW, generator=generator).to(torch.float8_e4m3fn)
        stored[f"layers.{layer}.engram.embed.weight"] = table
        stored[f"layers.{layer}.engram.embed.scale"] = torch.full((rows, 1), 126, dtype=torch.uint8)
        stored[f"layers.{layer}.engram.k_weight"] = torch.full((shape.streams, shape.width), 0.5)
    save_file(stored, folder / "model.safetensors")
    for name, text in tokenizer_files().items():
        (folder / name).write_text(text)


def test_v41_matches_llama_cpp(program, convert, tmp_path):
    """The converter makes the token map from the tokenizer."""
    shape = v41.Shape(vocabulary=VOCABULARY, experts=4, top_k=2)
    write_v41_checkpoint(tmp_path, shape)
    text = v41.text_config(shape) | {"engram_compressed_vocab_size": MAPPED}
    config = {"architectures": ["DeepseekV41ForCausalLM"], "text_config": text}
    (tmp_path / "config.json").write_text(json.dumps(config))
    path = convert(tmp_path, tmp_path / "v41.gguf", "--outtype", "f32")
    theirs = recent_llama_logits(recent_llama_quantise(path, tmp_path / "f32.gguf", "F32"), PROMPT)
    assert (
        relative_error(program.evaluate(path, PROMPT, "--no-rounding").logits, theirs) < TOLERANCE
    )
