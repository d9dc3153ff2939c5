"""Small random glm5-next models with a draft head, in each dialect."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from support import deepseek4_model as v4
from support.blocks import random_tensor
from support.gguf_files import Tensor, write_gguf
from support.vocabulary import byte_vocabulary


@dataclass(frozen=True)
class Shape(v4.Shape):
    """The indexer drops blocks from position 15 on."""

    attends: tuple[bool, ...] = (False, True, False, True)
    dense_blocks: int = 1
    dense_width: int = 320
    hashed_layers: int = 0
    head_size: int = 96  # of the rows that all heads share
    key_size: int = 32
    value_size: int = 64
    linear_size: int = 32
    pool: int = 4
    index_top_k: int = 12


def glm5_metadata(shape: Shape, with_head: bool) -> dict[str, Any]:
    blocks = len(shape.attends) + with_head
    model = {
        "block_count": blocks,
        "context_length": 1048576,
        "embedding_length": shape.width,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": [int(attends) for attends in (*shape.attends, True)[:blocks]],
        "attention.q_lora_rank": shape.latent,
        "attention.kv_lora_rank": shape.head_size,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.key_length_mla": shape.key_size,
        "attention.value_length_mla": shape.value_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-6,
        "attention.indexer.head_count": shape.index_heads,
        "attention.indexer.key_length": shape.index_size,
        "attention.indexer.top_k": shape.index_top_k,
        "attention.indexer.kpool": shape.pool,
        "rope.dimension_count": 0,
        "kda.head_dim": shape.linear_size,
        "kda.gate_lower_bound": -5.0,
        "ssm.conv_kernel": 4,
        "hyper_connection.count": shape.streams,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "leading_dense_block_count": shape.dense_blocks,
        "feed_forward_length": shape.dense_width,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "expert_shared_count": 1,
        "expert_feed_forward_length": shape.expert_width,
        "expert_weights_scale": 2.5,
        "expert_weights_norm": True,
        "swiglu_clamp_exp": [shape.limit] * blocks,
        "swiglu_clamp_shexp": [shape.limit] * blocks,
    } | ({"nextn_predict_layers": 1} if with_head else {})
    return {
        "general.architecture": "glm5-next",
        "general.name": "Small random GLM",
        **{f"glm5-next.{key}": value for key, value in model.items()},
        **byte_vocabulary(shape.vocabulary),
    }


def kda(make: v4.Maker, shape: Shape) -> dict[str, Tensor]:
    size, inner = shape.linear_size, shape.heads * shape.linear_size
    return {
        **{f"attn_{part}": make.dense(inner, shape.width) for part in "qkv"},
        **{f"ssm_conv1d_{part}": make.noise(inner, 1, 4, rms=0.5) for part in "qkv"},
        **{f"ssm_{part}_a": make.dense(size, shape.width) for part in "fg"},
        **{f"ssm_{part}_b": make.dense(inner, size) for part in "fg"},
        "ssm_dt.bias": Tensor.of(make.rng.normal(-2, 1, inner)),
        "ssm_a": Tensor.of(-make.rng.uniform(0.5, 2, shape.heads)),
        "ssm_beta": make.dense(shape.heads, shape.width),
        "ssm_norm": make.norm(size),
        "attn_output": make.dense(shape.width, inner),
    }


def latent_attention(make: v4.Maker, shape: Shape) -> dict[str, Tensor]:
    s, dense = shape, make.types.dense
    return {
        "attn_q_a": make.dense(s.latent, s.width),
        "attn_q_a_norm": make.norm(s.latent),
        "attn_q_b": make.dense(s.heads * s.key_size, s.latent),
        "attn_kv_a_mqa": make.dense(s.head_size, s.width),
        "attn_kv_a_norm": make.norm(s.head_size),
        "attn_k_b": random_tensor(make.rng, (s.heads, s.head_size, s.key_size), dense),
        "attn_v_b": random_tensor(make.rng, (s.heads, s.value_size, s.head_size), dense),
        "attn_output": make.dense(s.width, s.heads * s.value_size),
        "indexer.attn_q_b": make.fine(s.index_heads * s.index_size, s.latent),
        "indexer.attn_k": make.fine(s.index_size, s.width),
        "indexer.proj": make.fine(s.index_heads, s.width),
        "indexer.k_norm": make.norm(s.index_size),
        "indexer.k_norm.bias": make.noise(s.index_size, rms=0.5),
        "indexer_compressor_gate": make.fine(s.index_size, s.width),
        "indexer_compressor_ape": make.noise(s.pool, s.index_size),
    }


def block(make: v4.Maker, shape: Shape, index: int) -> dict[str, Tensor]:
    is_head = index == len(shape.attends)
    tensors = {"attn_norm": make.norm(shape.width)} | make.mixture(index)
    tensors |= make.connection("hc_attn", (2 + shape.streams) * shape.streams, 3)
    if index < shape.dense_blocks:
        tensors = {name: t for name, t in tensors.items() if re.match(r"hc_|\w+_norm", name)}
        tensors |= {f"ffn_{p}": make.dense(shape.dense_width, shape.width) for p in ("gate", "up")}
        tensors["ffn_down"] = make.dense(shape.width, shape.dense_width)
    if is_head:
        tensors = {name: t for name, t in tensors.items() if not name.startswith("hc_")}
        tensors |= {
            f"nextn.{n}": make.norm(shape.width) for n in ("enorm", "hnorm", "shared_head_norm")
        }
        tensors["nextn.eh_proj"] = make.dense(shape.width, 2 * shape.width)
    return tensors | (latent_attention if is_head or shape.attends[index] else kda)(make, shape)


def glm5_tensors(shape: Shape, types: v4.Types, with_head: bool) -> dict[str, Tensor]:
    make = v4.Maker(shape, types)
    tensors = {
        "token_embd": make.noise(shape.vocabulary, shape.width, kind=types.fine),
        "output_norm": make.norm(shape.width),
        "output": random_tensor(make.rng, (shape.vocabulary, shape.width), types.output),
    }
    for index in range(len(shape.attends) + with_head):
        tensors |= {f"blk.{index}.{name}": t for name, t in block(make, shape, index).items()}
    return v4.with_suffixes(tensors)


def write_glm5_model(path: Path, shape: Shape, types: v4.Types, with_head: bool = False) -> Path:
    return write_gguf(path, glm5_metadata(shape, with_head), glm5_tensors(shape, types, with_head))


Contents = tuple[dict[str, Any], dict[str, Tensor]]


def as_early(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    keys = {
        key.replace("glm5-next", "glm5next").replace("kpool", "block_size"): value
        for key, value in metadata.items()
    }
    keys["glm5next.ssm.state_size"] = keys.pop("glm5next.kda.head_dim")
    keys["glm5next.attention.head_count_kv"] = 1
    return keys | {"general.architecture": "glm5next"}, tensors


DS4_KEYS = {
    "attention.head_count_kv": "layer_types",
    "attention.key_length_mla": "attention.key_length",
    "attention.value_length_mla": "attention.value_length",
    "attention.indexer.kpool": "attention.indexer.pool_size",
    "rope.dimension_count": "attention.rope_dimension_count",
    "kda.head_dim": "linear_attention.head_dimension",
    "kda.gate_lower_bound": "linear_attention.gate_lower_bound",
    "ssm.conv_kernel": "linear_attention.conv_kernel",
}
DS4_NAMES = {
    r"attn_([qkv]|output)\.": r"kda_\1.",
    r"ssm_conv1d_(.)": r"kda_\1_conv",
    r"ssm_dt\.bias": "kda_dt_bias.weight",
    r"ssm_a$": "kda_a_log.weight",
    r"ssm_norm": "kda_o_norm",
    r"ssm_": "kda_",
    r"indexer_compressor_": "indexer.pool_",
}


def as_ds4(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    keys = {key: v for key, v in metadata.items() if not re.search("clamp|norm_epsilon", key)}
    keys["glm5-next.swiglu_limit"] = metadata["glm5-next.swiglu_clamp_exp"][0]
    for usual, other in DS4_KEYS.items():
        keys[f"glm5-next.{other}"] = keys.pop(f"glm5-next.{usual}")
    renamed = {}
    for usual, tensor in tensors.items():
        name = usual
        if usual.replace("attn_output", "attn_q_a") not in tensors.keys() - {usual}:
            for pattern, replacement in DS4_NAMES.items():
                name = re.sub(r"(?<=\d\.)" + pattern, replacement, name)
        renamed[name] = Tensor.of(np.log(-tensor.values())) if "a_log" in name else tensor
    return keys, renamed
