"""A small random quantised qwen3moe model of ordinary scale. It needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from support.blocks import random_tensor
from support.gguf_files import Tensor, write_gguf
from support.vocabulary import byte_vocabulary


@dataclass(frozen=True)
class Shape:
    layers: int = 3
    width: int = 256
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 64
    experts: int = 8
    top_k: int = 2
    expert_width: int = 256
    vocabulary: int = 288
    context: int = 2048
    dense_type: Type = Type.Q8_0
    # The layers take these in turn: the type of `gate` and `up`, and that of `down`.
    expert_types: tuple[tuple[Type, Type], ...] = ((Type.Q4_K, Type.Q6_K), (Type.Q4_K, Type.Q4_K))


DEFAULT_SHAPE = Shape()


def small_metadata(shape: Shape = DEFAULT_SHAPE) -> dict[str, Any]:
    model = {
        "block_count": shape.layers,
        "context_length": shape.context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.expert_width,
        "expert_feed_forward_length": shape.expert_width,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_width,
        "attention.value_length": shape.head_width,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 10000.0,
    }
    return {
        "general.architecture": "qwen3moe",
        "general.name": "Small random model",
        **{f"qwen3moe.{key}": value for key, value in model.items()},
        **byte_vocabulary(shape.vocabulary),
    }


def small_tensors(shape: Shape = DEFAULT_SHAPE, seed: int = 0) -> dict[str, Tensor]:
    rng = np.random.default_rng(seed)
    width, experts, dense = shape.width, shape.experts, shape.dense_type
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width

    def norm(length: int) -> Tensor:
        return Tensor.of(rng.uniform(0.5, 1.5, length))

    tensors = {
        "token_embd": random_tensor(rng, (shape.vocabulary, width), dense, rms=1),
        "output_norm": norm(width),
        "output": random_tensor(rng, (shape.vocabulary, width), dense),
    }
    for layer in range(shape.layers):
        up, down = shape.expert_types[layer % len(shape.expert_types)]
        block = {
            "attn_norm": norm(width),
            "attn_q": random_tensor(rng, (queries, width), dense),
            "attn_k": random_tensor(rng, (keys, width), dense),
            "attn_v": random_tensor(rng, (keys, width), dense),
            "attn_q_norm": norm(shape.head_width),
            "attn_k_norm": norm(shape.head_width),
            "attn_output": random_tensor(rng, (width, queries), dense),
            "ffn_norm": norm(width),
            "ffn_gate_inp": random_tensor(rng, (experts, width), Type.F32),
            "ffn_gate_exps": random_tensor(rng, (experts, shape.expert_width, width), up),
            "ffn_up_exps": random_tensor(rng, (experts, shape.expert_width, width), up),
            "ffn_down_exps": random_tensor(rng, (experts, width, shape.expert_width), down),
        }
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def write_small_model(path: Path, shape: Shape = DEFAULT_SHAPE, seed: int = 0) -> Path:
    return write_gguf(path, small_metadata(shape), small_tensors(shape, seed))
