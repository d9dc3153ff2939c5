"""Small random draft heads for deepseek4_model's models, in antirez's dialect and llama.cpp's."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from support.deepseek4_model import Maker, Shape, Types, v4_metadata
from support.gguf_files import Tensor, write_gguf

BLOCK, RANK, NOISE = 5, 32, 270
DSPARK_IN_LLAMA_CPP = {
    "main_proj": "fc",
    "main_norm": "enc.output_norm",
    "norm": "output_norm",
    "hc_head_fn": "output_hc_fn",
    "hc_head_base": "output_hc_base",
    "hc_head_scale": "output_hc_scale",
    "markov_head.markov_w1": "markov_w1",
    "markov_head.markov_w2": "markov_w2",
    "confidence_head.proj": "conf_proj",
}


@dataclass(frozen=True)
class Head:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]

    def write(self, path: Path) -> Path:
        return write_gguf(path, self.metadata, self.tensors)

    def changed(
        self, metadata: dict[str, Any] | None = None, tensors: dict[str, Tensor] | None = None
    ) -> "Head":
        return Head(self.metadata | (metadata or {}), self.tensors | (tensors or {}))


def _maker(shape: Shape, types: Types) -> Maker:
    return Maker(replace(shape, hashed_layers=0, seed=shape.seed + 1000), types)


def _named(layers: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {
        f"mtp.{index}.{name}{'' if name.endswith('.bias') else '.weight'}": tensor
        for index, layer in enumerate(layers)
        for name, tensor in layer.items()
    }


def _ending(make: Maker) -> dict[str, Tensor]:
    return {
        "norm": make.norm(make.shape.width),
        **make.connection("hc_head", make.shape.streams, 1),
    }


def dspark(shape: Shape, types: Types, layers: int = 3) -> Head:
    """As antirez's. It reads the model's last three layers."""
    make, width = _maker(shape, types), shape.width
    targets = list(range(len(shape.ratios)))[-3:]
    stages = [make.attention(0) | make.mixture(layer) for layer in range(layers)]
    for stage in stages:
        stage["ffn_gate_inp"] = make.dense(shape.experts, width)  # as published
    stages[0] |= {
        "main_proj": make.dense(width, len(targets) * width),
        "main_norm": make.norm(width),
    }
    stages[-1] |= {
        **_ending(make),
        "markov_head.markov_w1": make.noise(shape.vocabulary, RANK, kind=types.dense),
        "markov_head.markov_w2": make.dense(shape.vocabulary, RANK),
        "confidence_head.proj": make.noise(1, width + RANK, kind=types.dense, rms=0.02),
    }
    metadata = {
        "general.architecture": "deepseek4-dspark",
        "general.name": "DeepSeek V4 Flash DSpark support",
        "dspark.block_size": BLOCK,
        "dspark.markov_rank": RANK,
        "dspark.noise_token_id": NOISE,
        "dspark.target_layer_ids": targets,
        "dspark.stage_count": layers,
        "dspark.n_layers": layers,
    }
    return Head(metadata, _named(stages))


def _renamed(head: Head, roots: dict[str, str], first_block: int) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in head.tensors.items():
        _, layer, part = name.split(".", 2)
        root = roots.get(part.removesuffix(".weight"))
        tensors[f"{root}.weight" if root else f"blk.{first_block + int(layer)}.{part}"] = tensor
    return tensors


def dspark_for_llama_cpp(head: Head, shape: Shape) -> Head:
    """As its converter writes it."""
    ratios = (0,) * head.metadata["dspark.stage_count"]
    model = v4_metadata(replace(shape, ratios=ratios, hashed_layers=0))
    del model["deepseek4.nextn_predict_layers"]
    metadata = {key.replace("deepseek4.", "dflash."): value for key, value in model.items()} | {
        "general.architecture": "dflash",
        "dflash.attention.compress_ratios": list(ratios),
        "dflash.block_size": head.metadata["dspark.block_size"],
        "dflash.target_layers": [layer + 1 for layer in head.metadata["dspark.target_layer_ids"]],
        "tokenizer.ggml.mask_token_id": head.metadata["dspark.noise_token_id"],
    }
    return Head(metadata, _renamed(head, DSPARK_IN_LLAMA_CPP, 0))


def mtp(shape: Shape, types: Types) -> Head:
    """As antirez's."""
    make, width = _maker(shape, types), shape.width
    layer = make.attention(0) | make.mixture(0) | _ending(make)
    layer |= {f"{side}_proj": make.dense(width, width) for side in "eh"}
    layer |= {f"{side}norm": make.norm(width) for side in "eh"}
    metadata = {
        "general.architecture": "deepseek4_mtp_support",
        "general.name": "DeepSeek V4 Flash MTP support",
        "deepseek4.expert_count": shape.experts,
        "deepseek4.mtp_layer_count": 1,
        "deepseek4.nextn_predict_layers": 1,
    }
    return Head(metadata, _named([layer]))


def mtp_for_llama_cpp(head: Head, shape: Shape, model: dict[str, Tensor]) -> Head:
    """As its converter writes it under --mtp."""
    block = f"blk.{len(shape.ratios)}"
    roots = {f"hc_head_{part}": f"output_hc_{part}" for part in ("fn", "base", "scale")}
    roots |= {name: f"{block}.nextn.{name}" for name in ("enorm", "hnorm")}
    roots["norm"] = f"{block}.nextn.shared_head_norm"
    tensors = _renamed(head, roots, len(shape.ratios))
    halves = [tensors.pop(f"{block}.{side}_proj.weight") for side in "eh"]
    joined = Tensor(halves[0].type, np.concatenate([half.data for half in halves], axis=1))
    tensors[f"{block}.nextn.eh_proj.weight"] = joined
    for name in ("token_embd.weight", "output_norm.weight", "output.weight"):
        tensors[name] = model[name]
    metadata = v4_metadata(replace(shape, ratios=(*shape.ratios, 0)))
    return Head(metadata | {"deepseek4.embedding_length_out": shape.streams * shape.width}, tensors)
