"""Checkpoints in the layouts and number formats that models are published in.

A quantiser gives the tensors that stand for a weight, by the suffix of their names, and the floats
that torch or transformers decodes from them.
"""

import copy
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.bare_checkpoint import tokenizer_files
from support.pairs import Pair

E4M3 = torch.float8_e4m3fn
FUSED = re.compile(r"\.experts\.(gate_up|down)_proj$")
DENSE = re.compile(r"(_proj|_qkv|_z)\.weight$")


def uneven(*shape):
    """Scales differ enough for a wrong one to show."""
    return 2 ** (2 * torch.rand(shape) - 1)


def any_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def dequantised(values, scales):
    return Fp8Dequantize(None)._dequantize_one(values, scales, torch.float32)


def bf16(weight):
    return {"": weight.bfloat16()}, weight.bfloat16().float()


def fp8_tensor(weight):
    scale = weight.abs().max() / 448
    values = (weight / scale).to(E4M3)
    return {"_scale": scale, "": values}, values.float() * scale


def fp8_rows(weight):
    scales = (weight.abs().amax(-1, keepdim=True) / 440).bfloat16()
    values = (weight / scales).to(E4M3)
    return {"_scale": scales, "": values}, dequantised(values, scales)


def fp8_blocks(weight):
    """Blocks of 128 x 128, cut short at the edges. Small codes make many of them denormal."""
    rows, cols = weight.shape
    scales = uneven(-(-rows // 128), -(-cols // 128)) * weight.std() * 16
    values = (torch.randn(rows, cols) / 16).to(E4M3)
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :cols]
    return {"_scale_inv": scales, "": values}, values.float() * spread


def nvfp4(weight):
    """As NVIDIA's Model Optimizer names it."""
    rows, cols = weight.shape
    codes, scales = any_bytes(rows, cols // 2), (64 * uneven(rows, cols // 16)).to(E4M3)
    factor = weight.std() * uneven() / 200
    floats = dequantised(codes.view(torch.int8), scales.float() * factor)
    return {"": codes, "_scale": scales, "_scale_2": factor}, floats


def nvfp4_packed(weight):
    """As compressed-tensors names it."""
    stored, floats = nvfp4(weight)
    divisor = (1 / stored["_scale_2"]).reshape(1)
    return {"_packed": stored[""], "_scale": stored["_scale"], "_global_scale": divisor}, floats


def mxfp4(weight):
    """gpt-oss's fused experts, which transformers holds transposed."""
    experts, cols, rows = weight.shape
    blocks = any_bytes(experts, rows, cols // 32, 16)
    scales = any_bytes(experts, rows, cols // 32, low=120, high=123)
    floats = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).cpu()
    return {"_blocks": blocks, "_scales": scales}, floats


@dataclass(frozen=True)
class Layout:
    model_type: str
    experts: Any
    dense: Any = bf16
    separate: str | None = None  # the name of one expert's part, if they are not fused
    parts: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")
    config: dict[str, Any] = field(default_factory=dict)
    odd: bool = False  # the data start at an odd byte
    plain_layer: int | None = None  # one that the quantiser left out


def method(name, **more):
    return {"quantization_config": {"quant_method": name, **more}}


MLP = "mlp.experts.{}.{}.weight"
LAYOUTS = {
    "bf16-odd": Layout("olmoe", bf16, separate=MLP, odd=True),
    "bf16-fused": Layout("qwen3_5_moe_text", bf16),
    "bf16-transposed": Layout("gpt_oss", bf16),
    "fp8-blocks": Layout(
        "qwen3_5_moe_text",
        fp8_blocks,
        fp8_blocks,
        MLP,
        config=method("fp8", weight_block_size=[128, 128]),
    ),
    "fp8-tensor": Layout(
        "mixtral",
        fp8_tensor,
        fp8_rows,
        "block_sparse_moe.experts.{}.{}.weight",
        ("w1", "w3", "w2"),
        method("fp8"),
    ),
    "mxfp4": Layout("gpt_oss", mxfp4, config=method("mxfp4"), odd=True),
    "nvfp4": Layout("qwen3_moe", nvfp4, nvfp4, MLP, config=method("modelopt"), plain_layer=1),
    "nvfp4-packed": Layout(
        "olmoe",
        nvfp4_packed,
        separate=MLP,
        config=method("compressed-tensors", format="nvfp4-pack-quantized"),
    ),
}


def weights_of(name, parameter, layout):
    """Each stored weight's name, its view of the parameter, and its quantiser."""
    fused = FUSED.search(name)
    quantiser = layout.experts if fused else layout.dense if DENSE.search(name) else bf16
    if f".layers.{layout.plain_layer}." in name:
        quantiser = bf16
    if not fused or not layout.separate:
        yield name, parameter, quantiser
        return
    parts = layout.parts[:2] if fused[1] == "gate_up" else layout.parts[2:]
    for expert, matrices in enumerate(parameter):
        for part, view in zip(parts, matrices.chunk(len(parts)), strict=True):
            yield name.partition("mlp.")[0] + layout.separate.format(expert, part), view, quantiser


def shard_bytes(tensors, odd):
    data = safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()})
    length = int.from_bytes(data[:8], "little")
    return (
        (length + odd).to_bytes(8, "little") + data[8:][:length] + b" " * odd + data[8 + length :]
    )


def publish(model: Any, layout: Layout, folder: Path, shards: int = 2) -> Pair:
    """The shards take the tensors in turn, so a weight and its scales lie in different files."""
    torch.manual_seed(0)
    model, tensors = copy.deepcopy(model), {}
    for name, parameter in model.named_parameters():
        for stored_name, view, quantiser in weights_of(name, parameter.data, layout):
            stored, floats = quantiser(view)
            view.copy_(floats)
            tensors |= {stored_name + suffix: value for suffix, value in stored.items()}
    config = model.config.to_dict() | {"architectures": [type(model).__name__]}
    if layout.model_type == "qwen3_5_moe_text":
        config = {"model_type": "qwen3_5_moe", "text_config": config}
        config["architectures"] = ["Qwen3_5MoeForConditionalGeneration"]
        tensors = {k.replace("model.", "model.language_model."): v for k, v in tensors.items()}
        tensors |= {"model.visual.patch": torch.ones(1, 1, 1, 1, 2), "mtp.fc.weight": torch.ones(2)}
    places = {
        name: f"model-0000{i % shards + 1}-of-0000{shards}.safetensors"
        for i, name in enumerate(tensors)
    }
    for shard in set(places.values()):
        own = {name: value for name, value in tensors.items() if places[name] == shard}
        (folder / shard).write_bytes(shard_bytes(own, layout.odd))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text(json.dumps(config | layout.config))
    for name, text in tokenizer_files().items():
        (folder / name).write_text(text)
    return Pair(model, folder)
