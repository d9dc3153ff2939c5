"""Small random deepseek41 models, in llama.cpp's dialect and ds4's, and their DSpark head."""

from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from support import deepseek4_heads as heads
from support import deepseek4_model as v4
from support.blocks import random_tensor
from support.gguf_files import Tensor, write_gguf

TABLE = "per_layer_token_embd.weight"
ORDER, HEADS_PER_ORDER, ROW, PAD_TOKEN, MAPPED_TOKENS, LEAST_ROWS = 4, 2, 32, 2, 200, 50
HEADS = (ORDER - 1) * HEADS_PER_ORDER


@dataclass(frozen=True)
class Shape(v4.Shape):
    """Layers 2 and 5 use an earlier list, and layer 4 chooses among layer 3's candidates."""

    ratios: tuple[int, ...] = (0, 2, 2, 1, 1, 1)
    sources: tuple[int, ...] = (1, 3)
    choosers: tuple[int, ...] = (1, 3, 4)
    engram_layers: tuple[int, ...] = (1, 4)
    candidates: tuple[int, int, int] = (3, 3, 4)  # the layer, the groups and their size
    hashed_layers: int = 0
    window: int = 6
    index_top_k: int = 5


def token_map(shape: Shape) -> list[int]:
    return [(7 * token + 3) % MAPPED_TOKENS for token in range(shape.vocabulary)]


def head_sizes(shape: Shape) -> list[int]:
    primes = (n for n in count(LEAST_ROWS) if all(n % d for d in range(2, n)))
    return list(islice(primes, len(shape.engram_layers) * HEADS))


def table_rows(shape: Shape) -> list[int]:
    return [int(rows) for rows in np.reshape(head_sizes(shape), (-1, HEADS)).sum(axis=1)]


def multipliers(shape: Shape) -> list[int]:
    """As DeepSeek draws them."""
    bound = (2**63 - 1) // MAPPED_TOKENS // 2
    drawn = [
        np.random.default_rng(10007 * n).integers(0, bound, ORDER) for n in shape.engram_layers
    ]
    return [2 * int(half) + 1 for row in drawn for half in row]


def v41_metadata(shape: Shape) -> dict[str, Any]:
    sizes, (namer, groups, group_size) = head_sizes(shape), shape.candidates
    own = {
        "attention.layer_norm_rms_epsilon": 1e-20,
        "attention.kv_source_layers": list(shape.sources),
        "attention.indexer.source_layers": list(shape.choosers),
        "attention.indexer.candidate_source_layer": namer,
        "attention.indexer.candidate_top_k_blocks": groups,
        "attention.indexer.candidate_block_size": group_size,
        "swiglu_clamp_shexp": [shape.shared_limit] * len(shape.ratios),
        "ple.layers": list(shape.engram_layers),
        "ple.ngram_size": ORDER,
        "ple.heads_per_ngram": HEADS_PER_ORDER,
        "ple.layer_multipliers": multipliers(shape),
        "ple.head_vocab_sizes": sizes,
        "ple.head_offsets": [sum(sizes[:head]) for head in range(len(sizes))],
        "embedding_length_per_layer_input": ROW,
        "engram.token_map": token_map(shape),
        "engram.pad_token_id": PAD_TOKEN,
    }
    shared = {k.replace("deepseek4.", "deepseek41."): v for k, v in v4.v4_metadata(shape).items()}
    del shared["deepseek41.nextn_predict_layers"]
    names = {"general.architecture": "deepseek41", "general.name": "Small random V4.1"}
    return shared | names | {f"deepseek41.{key}": value for key, value in own.items()}


def own_tensors(make: v4.Maker, shape: Shape, layer: int) -> dict[str, Tensor]:
    tensors = {}
    if layer in shape.sources:
        tensors |= {
            "attn_compressor_kv": make.fine(shape.head_size, shape.width),
            "attn_compressor_norm": make.norm(shape.head_size),
            "indexer.attn_k": make.fine(shape.index_size, shape.head_size),
            "indexer.k_norm": make.norm(shape.index_size),
        }
        if shape.ratios[layer] > 1:
            tensors["attn_compressor_gate"] = make.fine(shape.head_size, shape.width)
    if layer in shape.choosers:
        tensors["indexer.attn_q_b"] = make.fine(shape.index_heads * shape.index_size, shape.latent)
        tensors["indexer.proj"] = make.fine(shape.index_heads, shape.width)
    if layer in shape.engram_layers:
        tensors["engram_kv"] = make.fine((shape.streams + 1) * shape.width, HEADS * ROW)
        tensors["engram_gate"] = make.noise(shape.streams, shape.width)
    return tensors


def v41_tensors(shape: Shape, types: v4.Types) -> dict[str, Tensor]:
    make = v4.Maker(shape, types)
    tensors = {
        "token_embd": make.noise(shape.vocabulary, shape.width, kind=types.fine),
        "output_norm": make.norm(shape.width),
        "output": random_tensor(make.rng, (shape.vocabulary, shape.width), types.output),
    }
    for layer in range(len(shape.ratios)):
        block = make.attention(0) | make.mixture(layer) | own_tensors(make, shape, layer)
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    table = make.noise(sum(table_rows(shape)), ROW, kind=types.dense)
    return v4.with_suffixes(tensors) | {TABLE: table}


def write_v41(
    path: Path, metadata: dict[str, Any], tensors: dict[str, Tensor], **sharding: Any
) -> Path:
    """With the types of number that llama.cpp insists on."""
    kinds = gguf.GGUFValueType
    typed = {}
    for key, value in metadata.items():
        if key.endswith(("multipliers", "head_offsets", "head_vocab_sizes")):
            typed[key] = gguf.GGUFValue(value, kinds.ARRAY, kinds.UINT64)
        elif key.endswith("candidate_source_layer"):
            typed[key] = gguf.GGUFValue(value, kinds.INT32)
    return write_gguf(path, metadata | typed, tensors, **sharding)


def write_v41_model(path: Path, shape: Shape, types: v4.Types) -> Path:
    return write_v41(path, v41_metadata(shape), v41_tensors(shape, types))


def settings(shape: Shape) -> dict[str, Any]:
    """Under the names of config.json, which ds4's files keep."""
    return {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "moe_intermediate_size": shape.expert_width,
        "num_hidden_layers": len(shape.ratios),
        "num_attention_heads": shape.heads,
        "num_key_value_heads": 1,
        "head_dim": shape.head_size,
        "qk_rope_head_dim": shape.rotary,
        "q_lora_rank": shape.latent,
        "o_lora_rank": shape.group_size,
        "o_groups": shape.groups,
        "n_routed_experts": shape.experts,
        "n_shared_experts": 1,
        "num_experts_per_tok": shape.top_k,
        "max_position_embeddings": 1048576,
        "sliding_window": shape.window,
        "index_n_heads": shape.index_heads,
        "index_head_dim": shape.index_size,
        "index_topk": shape.index_top_k,
        "candidate_source_layer_id": shape.candidates[0],
        "candidate_topk_blocks": shape.candidates[1],
        "candidate_block_size": shape.candidates[2],
        "hc_mult": shape.streams,
        "hc_sinkhorn_iters": 20,
        "rope_theta": 10000,
        "compress_rope_theta": 160000,
        "rms_norm_eps": 1e-20,
        "hc_eps": 1e-6,
        "swiglu_limit": shape.limit,
        "routed_scaling_factor": 1.5,
        "scoring_func": "sqrtsoftplus",
        "norm_topk_prob": True,
        "compress_ratios": list(shape.ratios),
        "kv_source_layer_ids": list(shape.sources),
        "index_source_layer_ids": list(shape.choosers),
    }


def rope_scaling(shape: Shape) -> dict[str, Any]:
    return {
        "factor": shape.yarn_factor,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "original_max_position_embeddings": 65536,
    }


def text_config(shape: Shape) -> dict[str, Any]:
    return settings(shape) | {
        "rope_scaling": rope_scaling(shape) | {"rope_type": "yarn"},
        "engram_layer_ids": list(shape.engram_layers),
        "engram_num_embeddings": table_rows(shape),
        "engram_max_ngram_size": ORDER,
        "engram_vocab_size": LEAST_ROWS,
        "engram_n_heads": HEADS_PER_ORDER,
        "engram_head_dim": ROW,
        "engram_pad_token_id": PAD_TOKEN,
        "engram_compressed_vocab_size": MAPPED_TOKENS,
        "num_nextn_predict_layers": 0,
    }


def as_ds4(
    shape: Shape, tensors: dict[str, Tensor], rows: np.ndarray
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """`rows` are the table's bytes: E4M3 codes, and then their scales."""
    own = settings(shape) | {
        **{f"rope_scaling.{key}": float(value) for key, value in rope_scaling(shape).items()},
        "engram.encoding": "e4m3_e8m0_32_row264",
        "engram.layer_ids": list(shape.engram_layers),
        "engram.rows": table_rows(shape),
        "engram.pad_id": token_map(shape)[PAD_TOKEN],
        "engram.token_map": token_map(shape),
        "engram.primes": head_sizes(shape),
        "engram.multipliers": multipliers(shape),
    }
    metadata = {k: v for k, v in v41_metadata(shape).items() if not k.startswith("deepseek41.")}
    tensors = {name: tensor for name, tensor in tensors.items() if name != TABLE}
    parts = np.split(rows.view(np.int8), np.cumsum(table_rows(shape))[:-1])
    for layer, part in zip(shape.engram_layers, parts, strict=True):
        gate = tensors.pop(f"blk.{layer}.engram_gate.weight").values()
        of_keys = np.random.default_rng(layer).choice([-2, 0.5, 4], gate.shape)
        tensors[f"blk.{layer}.engram_k_norm.weight"] = Tensor.of(of_keys)
        tensors[f"blk.{layer}.engram_q_norm.weight"] = Tensor.of(gate / of_keys)
        tensors[f"blk.{layer}.engram_embd.weight"] = Tensor(Type.I8, part)
    return metadata | {f"deepseek41.{key}": value for key, value in own.items()}, tensors


def v41_dspark(shape: Shape, types: v4.Types, layers: int = 2) -> heads.Head:
    """As llama.cpp's converter writes it. It has fewer experts than its model, and uses fewer."""
    own = replace(shape, experts=shape.experts - 2, top_k=shape.top_k - 1)
    head = heads.dspark_for_llama_cpp(heads.dspark(own, types, layers), own)
    changes = {
        "dflash.attention.layer_norm_rms_epsilon": 1e-20,
        "dflash.hyper_connection.single_pass": True,
        "dflash.target_layers": list(range(len(shape.ratios)))[-3:],
    }
    tensors = {name: t for name, t in head.tensors.items() if not name.startswith("output_hc")}
    return heads.Head(head.metadata | changes, tensors)
