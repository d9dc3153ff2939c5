"""A random Qwen3.5 or 3.8 with an MTP head, which transformers has no class for."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

from support.checkpoints import random_model, save_checkpoint
from support.gguf_files import Tensor, read_gguf, write_gguf

QWEN = "qwen3_5_moe_text"


def write_checkpoint(folder: Path, family: str = QWEN, **changes: Any) -> Path:
    """The head has a shard to itself. Its layer is the last of a longer model."""
    model = random_model(family, **changes)
    kinds, width = model.config.layer_types, model.config.hidden_size
    longer = {"num_hidden_layers": len(kinds) + 1, "layer_types": [*kinds, "full_attention"]}
    longer_model = random_model(family, **changes | longer)
    last = longer_model.model.layers[-1]
    head = {f"mtp.layers.0.{name}": values for name, values in last.state_dict().items()}
    generator = torch.Generator().manual_seed(1)
    joining = torch.randn(width, 2 * width, generator=generator) / (2 * width) ** 0.5
    norms = {"pre_fc_norm_embedding": width, "pre_fc_norm_hidden": width}
    if family == QWEN:
        # A norm adds one to these. Gains of two would double the rounding errors at every draft.
        head |= {name: values - 1 for name, values in head.items() if name.endswith("norm.weight")}
        head["mtp.fc.weight"] = joining
        norms["norm"] = width
    else:
        head["mtp.fc_embedding.weight"], head["mtp.fc_hidden.weight"] = map(
            torch.Tensor.contiguous, joining.chunk(2, 1)
        )
        gate = longer_model.model.hyper_connection_mixer.state_dict()
        head |= {f"mtp.hyper_connection_mixer.{name}": values for name, values in gate.items()}
        norms["pre_fc_norm_hidden"] *= model.config.hc_count
    for name, size in norms.items():
        head[f"mtp.{name}.weight"] = torch.rand(size, generator=generator) - 0.5
    model.config.mtp_num_hidden_layers = 1
    save_checkpoint(model, folder)
    shard = (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    save_file(head, folder / "model-00002-of-00002.safetensors")
    places = dict.fromkeys(load_file(shard), shard.name)
    places |= dict.fromkeys(head, "model-00002-of-00002.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_head(model: Path, output: Path, *, alone: bool, kind: Type = Type.Q8_0) -> Path:
    """Gives a GGUF file of three layers a head, which passes little but the token's embedding to a
    copy of the second layer. So it is often right about write_plain_model()'s."""
    metadata, tensors = read_gguf(model)
    width = metadata["qwen35moe.embedding_length"]
    head = {
        name.replace("blk.1.", "blk.3."): Tensor.of(tensor.values(), kind)
        if "_exps." in name
        else tensor
        for name, tensor in tensors.items()
        if name.startswith("blk.1.")
    }
    joining = np.hstack([np.eye(width) * 8, np.eye(width) * 0.3])
    head["blk.3.nextn.eh_proj.weight"] = Tensor.of(joining, kind)
    head["blk.3.nextn.shared_head_norm.weight"] = tensors["output_norm.weight"]
    head |= {f"blk.3.nextn.{part}norm.weight": Tensor.of(np.ones(width)) for part in "eh"}
    kept = {name: t for name, t in tensors.items() if not (alone and name.startswith("blk."))}
    counts = {"qwen35moe.block_count": 4, "qwen35moe.nextn_predict_layers": 1}
    return write_gguf(output, metadata | counts, kept | head)


def write_plain_model(source: Path, output: Path) -> Path:
    """With embeddings so large that a token mostly decides the next."""
    metadata, tensors = read_gguf(source)
    tensors["token_embd.weight"] = Tensor.of(tensors["token_embd.weight"].values() * 16)
    return write_gguf(output, metadata, tensors)
