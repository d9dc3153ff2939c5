"""Qwen3.8 in the spelling of its published files, which llama.cpp's converter no longer writes."""

import re
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from support.checkpoints import random_model, save_checkpoint
from support.convert.converter import convert
from support.gguf_files import Tensor, read_gguf, write_gguf
from support.qwen_mtp import QWEN

TABLE = "per_layer_token_embd.weight"
HASH_KEYS = ("ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes")
NAMES = {
    r"^model\.(layers\.\d+\.)attn_hyper_connection\.": r"\1hc_attn_",
    r"^model\.(layers\.\d+\.)mlp_hyper_connection\.": r"\1hc_ffn_",
    r"^model\.hyper_connection_mixer\.": "output_hc_",
    r"^model\.(layers\.\d+\.)self_attn\.(indexer\.)": r"\1\2",
    r"^model\.(layers\.\d+\.)ple\.": r"\1ple_",
    r"hc_norm|layernorm": "norm",
    r"input_mix_weight_|block_(?=inject)|(?<=inject)_weight|(?<=key|lue)_proj": "",
    r"^layers": "blk",
}


def own_keys(model: Any) -> dict[str, Any]:
    config = model.config
    (layer,) = config.ple_layer_ids
    hashing = model.model.layers[layer - 1].ple.ple_embedding
    lists = (
        hashing.layer_multipliers,
        hashing.ngram_heads_offsets,
        hashing.ngram_heads_vocab_sizes,
    )
    return {
        "hyper_connection.count": config.hc_count,
        "hyper_connection.low_rank": config.hc_lowrank,
        "attention.indexer.head_count": config.indexer_n_heads,
        "attention.indexer.key_length": config.indexer_head_dim,
        "attention.indexer.top_k": config.indexer_budget,
        "attention.compress_ratios": [
            config.indexer_compress_ratio * (kind != "linear_attention")
            for kind in config.layer_types
        ],
        "ple.layers": [layer - 1],
        "ple.ngram_size": config.ngram_size,
        "ple.heads_per_ngram": config.heads_per_ngram,
        "ple.conv_kernel": config.ple_conv_kernel_size,
        "ple.eos_token_id": config.eos_token_id,
        "embedding_length_per_layer_input": hashing.ngram_embedding.weight.shape[1],
    } | {key: values.tolist() for key, values in zip(HASH_KEYS, lists, strict=True)}


def own_tensors(model: Any, kind: Type) -> dict[str, Tensor]:
    tensors = {}
    for stored_name, stored in model.named_parameters():
        if not re.search(r"hyper_connection|\.indexer\.|\.ple\.", stored_name):
            continue
        name, values = stored_name, stored.detach().numpy().squeeze()
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "index_qk" in name:
            parts = np.split(values, [-model.config.indexer_head_dim])
            for part, rows in zip("qk", parts, strict=True):
                tensors[name.replace("index_qk", part)] = Tensor.of(rows, kind)
        elif "norm" in name or "conv1d" in name:
            tensors[name] = Tensor.of(values + ("norm" in name))
        else:
            tensors[TABLE if "ngram" in name else name] = Tensor.of(values, kind)
    return tensors


def write_qwen38(
    path: Path, metadata: dict[str, Any], tensors: dict[str, Tensor], **sharding: Any
) -> Path:
    wide = {
        key: gguf.GGUFValue(value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
        for key, value in metadata.items()
        if key.endswith(HASH_KEYS)
    }
    return write_gguf(path, metadata | wide, tensors, **sharding)


def convert_qwen38(model: Any, path: Path, kind: Type) -> Path:
    """What it shares with Qwen3.5 is converted as one."""
    kinds = [kind.replace("indexed", "full") for kind in model.config.layer_types]
    shape = {
        key: getattr(model.config, key)
        for key in ("hidden_size", "num_hidden_layers", "rms_norm_eps")
    }
    older = random_model(QWEN, layer_types=kinds, **shape)
    older.load_state_dict(model.state_dict(), strict=False)
    with tempfile.TemporaryDirectory() as folder:
        convert(str(save_checkpoint(older, Path(folder))), path, kind)
    metadata, tensors = read_gguf(path)
    metadata = {key.replace("qwen35moe", "qwen4exp"): value for key, value in metadata.items()}
    metadata |= {f"qwen4exp.{key}": value for key, value in own_keys(model).items()}
    kept = {
        name: tensor
        for name, tensor in tensors.items()
        if not re.search(r"(attn|attention|output)_norm", name)
    }
    return write_qwen38(
        path, metadata | {"general.architecture": "qwen4exp"}, kept | own_tensors(model, kind)
    )


def with_head(model: Path, output: Path, *, alone: bool) -> Path:
    """As qwen_mtp.write_head() and write_plain_model()."""
    metadata, tensors = read_gguf(model)
    width = metadata["qwen4exp.embedding_length"]
    head = {
        name.replace("blk.1.", "blk.3."): t
        for name, t in tensors.items()
        if name.startswith("blk.1.")
    }
    head |= {
        name.replace("output_hc", "blk.3.nextn.hc_head"): t
        for name, t in tensors.items()
        if "output_hc" in name
    }
    head["blk.3.nextn.eh_proj.weight"] = Tensor.of(
        np.hstack([np.eye(width) * 8, np.eye(width) * 0.3])
    )
    head["blk.3.nextn.enorm.weight"] = Tensor.of(np.ones(width))
    head["blk.3.nextn.hnorm.weight"] = Tensor.of(
        np.ones(width * metadata["qwen4exp.hyper_connection.count"])
    )
    tensors["token_embd.weight"] = Tensor.of(tensors["token_embd.weight"].values() * 16)
    kept = {
        name: t for name, t in tensors.items() if not (alone and name.startswith(("blk.", TABLE)))
    }
    metadata["qwen4exp.attention.compress_ratios"].append(4)
    counts = {"qwen4exp.block_count": 4, "qwen4exp.nextn_predict_layers": 1}
    return write_qwen38(output, metadata | counts, kept | head)


def mend_ratios(path: Path) -> Path:
    """Under transformers 5.27 the converter writes zeros, and llama.cpp then drops no block."""
    reader = gguf.GGUFReader(path, "r+")
    if field := reader.get_field("qwen4exp.attention.compress_ratios"):
        interval = reader.fields["qwen4exp.full_attention_interval"].contents()
        for index in field.data[interval - 1 :: interval]:
            field.parts[index][0] = 4
    return path
