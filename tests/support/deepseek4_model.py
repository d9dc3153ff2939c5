"""Small random deepseek4 models of ordinary scale, laid out as the published files are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from support.blocks import random_tensor
from support.gguf_files import Tensor, write_gguf
from support.vocabulary import byte_vocabulary


@dataclass(frozen=True)
class Types:
    """Each field covers the tensors that share a type in the published files."""

    dense: Type = Type.F32  # Q8_0 there
    fine: Type = Type.F32  # F16 there
    output: Type = Type.F32
    # The layers take these in turn: the type of `gate` and `up`, and that of `down`.
    experts: tuple[tuple[Type, Type], ...] = ((Type.F32, Type.F32),)


TWO_BIT = Types(Type.Q8_0, Type.F16, Type.Q8_0, ((Type.IQ2_XXS, Type.Q2_K),))


@dataclass(frozen=True)
class Shape:
    ratios: tuple[int, ...] = (0, 4, 128, 4)
    hashed_layers: int = 2
    width: int = 256
    streams: int = 4
    heads: int = 4
    head_size: int = 128
    rotary: int = 64
    latent: int = 64
    groups: int = 2
    group_size: int = 32
    window: int = 128
    index_heads: int = 24
    index_size: int = 64
    index_top_k: int = 8
    experts: int = 8
    top_k: int = 3
    expert_width: int = 256
    limit: float = 1.5  # low enough to clamp ordinary values
    shared_limit: float = 1.5
    yarn_factor: float = 16.0
    vocabulary: int = 288
    seed: int = 0


def v4_metadata(shape: Shape) -> dict[str, Any]:
    layers = len(shape.ratios)
    model = {
        "block_count": layers,
        "context_length": 1048576,
        "embedding_length": shape.width,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": 1,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.q_lora_rank": shape.latent,
        "attention.output_lora_rank": shape.group_size,
        "attention.output_group_count": shape.groups,
        "attention.sliding_window": shape.window,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.compress_ratios": [*shape.ratios, 0],  # one too many, as published
        "attention.compress_rope_freq_base": 160000.0,
        "attention.indexer.head_count": shape.index_heads,
        "attention.indexer.key_length": shape.index_size,
        "attention.indexer.top_k": shape.index_top_k,
        "rope.dimension_count": shape.rotary,
        "rope.freq_base": 10000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": shape.yarn_factor,
        "rope.scaling.original_context_length": 65536,
        "rope.scaling.yarn_beta_fast": 32.0,
        "rope.scaling.yarn_beta_slow": 1.0,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "expert_shared_count": 1,
        "expert_feed_forward_length": shape.expert_width,
        "expert_gating_func": 4,
        "expert_weights_scale": 1.5,
        "expert_weights_norm": True,
        "swiglu_clamp_exp": [shape.limit] * layers,
        "hash_layer_count": shape.hashed_layers,
        "hyper_connection.count": shape.streams,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "nextn_predict_layers": 1,  # with no such layer in the file, as published
    }
    if shape.shared_limit != shape.limit:
        model["swiglu_clamp_shexp"] = [shape.shared_limit] * layers
    return {
        "general.architecture": "deepseek4",
        "general.name": "Small random V4",
        **{f"deepseek4.{key}": value for key, value in model.items()},
        **byte_vocabulary(shape.vocabulary),
        "tokenizer.ggml.pre": "joyai-llm",
    }


class Maker:
    """Makes tensors, named without `blk.N.` and `.weight`."""

    def __init__(self, shape: Shape, types: Types) -> None:
        self.shape, self.types = shape, types
        self.rng = np.random.default_rng(shape.seed)

    def norm(self, length: int) -> Tensor:
        return Tensor.of(self.rng.uniform(0.5, 1.5, length))

    def noise(self, *size: int, kind: Type = Type.F32, rms: float = 1) -> Tensor:
        return random_tensor(self.rng, size, kind, rms)

    def dense(self, rows: int, cols: int) -> Tensor:
        return random_tensor(self.rng, (rows, cols), self.types.dense)

    def fine(self, rows: int, cols: int) -> Tensor:
        return random_tensor(self.rng, (rows, cols), self.types.fine)

    def connection(self, stem: str, rows: int, scales: int) -> dict[str, Tensor]:
        return {
            f"{stem}_fn": self.fine(rows, self.shape.streams * self.shape.width),
            f"{stem}_base": self.noise(rows),
            f"{stem}_scale": self.norm(scales),
        }

    def compressor(self, stem: str, size: int, ratio: int) -> dict[str, Tensor]:
        inputs = 2 * size if ratio == 4 else size
        return {
            f"{stem}_kv": self.fine(inputs, self.shape.width),
            f"{stem}_gate": self.fine(inputs, self.shape.width),
            f"{stem}_ape": self.noise(ratio, inputs, kind=self.types.fine),
            f"{stem}_norm": self.norm(size),
        }

    def attention(self, ratio: int) -> dict[str, Tensor]:
        s = self.shape
        queries, grouped = s.heads * s.head_size, s.groups * s.group_size
        tensors = {
            **self.connection("hc_attn", (2 + s.streams) * s.streams, 3),
            "attn_norm": self.norm(s.width),
            "attn_q_a": self.dense(s.latent, s.width),
            "attn_q_a_norm": self.norm(s.latent),
            "attn_q_b": self.dense(queries, s.latent),
            "attn_kv": self.dense(s.head_size, s.width),
            "attn_kv_a_norm": self.norm(s.head_size),
            "attn_sinks": self.noise(s.heads, rms=2),
            "attn_output_a": self.dense(grouped, queries // s.groups),
            "attn_output_b": self.dense(s.width, grouped),
        }
        if ratio > 0:
            tensors |= self.compressor("attn_compressor", s.head_size, ratio)
        if ratio == 4:
            tensors |= self.compressor("indexer_compressor", s.index_size, ratio)
            tensors["indexer.attn_q_b"] = self.fine(s.index_heads * s.index_size, s.latent)
            tensors["indexer.proj"] = self.fine(s.index_heads, s.width)
        return tensors

    def mixture(self, layer: int) -> dict[str, Tensor]:
        s = self.shape
        up, down = self.types.experts[layer % len(self.types.experts)]
        tensors = {
            **self.connection("hc_ffn", (2 + s.streams) * s.streams, 3),
            "ffn_norm": self.norm(s.width),
            "ffn_gate_inp": self.fine(s.experts, s.width),
            "ffn_gate_exps": random_tensor(self.rng, (s.experts, s.expert_width, s.width), up),
            "ffn_up_exps": random_tensor(self.rng, (s.experts, s.expert_width, s.width), up),
            "ffn_down_exps": random_tensor(self.rng, (s.experts, s.width, s.expert_width), down),
            "ffn_gate_shexp": self.dense(s.expert_width, s.width),
            "ffn_up_shexp": self.dense(s.expert_width, s.width),
            "ffn_down_shexp": self.dense(s.width, s.expert_width),
        }
        if layer >= s.hashed_layers:
            return tensors | {"exp_probs_b.bias": self.noise(s.experts, rms=0.2)}
        choices = self.rng.random((s.vocabulary, s.experts)).argsort()[:, : s.top_k]
        return tensors | {"ffn_gate_tid2eid": Tensor.of(choices, Type.I32)}


def with_suffixes(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name if name.endswith((".bias", ".ssm_a")) else f"{name}.weight": tensor
        for name, tensor in tensors.items()
    }


def v4_tensors(shape: Shape, types: Types) -> dict[str, Tensor]:
    make = Maker(shape, types)
    tensors = {
        "token_embd": make.noise(shape.vocabulary, shape.width, kind=types.fine),
        **make.connection("output_hc", shape.streams, 1),
        "output_norm": make.norm(shape.width),
        "output": random_tensor(make.rng, (shape.vocabulary, shape.width), types.output),
    }
    for layer, ratio in enumerate(shape.ratios):
        block = make.attention(ratio) | make.mixture(layer)
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    return with_suffixes(tensors)


def write_v4_model(path: Path, shape: Shape, types: Types) -> Path:
    return write_gguf(path, v4_metadata(shape), v4_tensors(shape, types))
