"""What gpt-oss needs beyond the plain transformer. Experts in MXFP4 keep their values."""

import gguf
import numpy as np
from numpy.typing import NDArray

from support.convert import Config, ConversionError
from support.convert.checkpoint import Tensor, Tensors, derive

# The rows that each part takes of a checkpoint's tensor. Those of gate and up alternate.
PARTS = {
    "gate_up_proj": {"gate_proj": slice(0, None, 2), "up_proj": slice(1, None, 2)},
    "down_proj": {"down_proj": slice(None)},
}


def add_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    for layer, kind in enumerate(config.get("layer_types") or []):
        if kind != ("full_attention" if layer % 2 else "sliding_attention"):
            raise ConversionError("layer_types must alternate, starting with sliding_attention")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type") == "yarn" and rope.get("truncate", True):
        raise ConversionError("YaRN's truncate is True, but GGUF implies False for gpt_oss")
    writer.add_sliding_window(config["sliding_window"])
    writer.add_expert_feed_forward_length(config["intermediate_size"])


def some_rows(tensor: Tensor, rows: slice) -> Tensor:
    experts, count, *rest = tensor.shape
    return derive(tensor, lambda values: values[:, rows], (experts, len(range(count)[rows]), *rest))


def transposed(tensor: Tensor) -> Tensor:
    experts, rows, columns = tensor.shape
    return derive(tensor, lambda values: values.swapaxes(1, 2), (experts, columns, rows))


def mxfp4(codes: Tensor, scales: Tensor) -> Tensor:
    """A checkpoint's byte holds neighbours; GGUF's holds values that are half a block apart."""

    def pack() -> NDArray[np.uint8]:
        pairs = codes.load()
        values = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 32)
        blocks = [scales.load()[..., None], values[..., :16] | values[..., 16:] << 4]
        return np.concatenate(blocks, -1).reshape(*pairs.shape[:2], -1)

    experts, rows, count = scales.shape
    return Tensor((experts, rows, 32 * count), pack, gguf.GGMLQuantizationType.MXFP4)


def adapt(config: Config, tensors: Tensors) -> Tensors:
    adapted = {
        name.replace(".sinks", ".sinks.weight"): tensor
        for name, tensor in tensors.items()
        if ".experts." not in name
    }
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}.mlp.experts"
        for stored, parts in PARTS.items():
            name = f"{prefix}.{stored}"
            for part, rows in parts.items():
                if name in tensors:
                    weights = some_rows(transposed(tensors[name]), rows)
                else:
                    codes, scales = tensors[f"{name}_blocks"], tensors[f"{name}_scales"]
                    weights = mxfp4(some_rows(codes, rows), some_rows(scales, rows))
                adapted[f"{prefix}.{part}.weight"] = weights
                adapted[f"{prefix}.{part}.bias"] = some_rows(tensors[f"{name}_bias"], rows)
    return adapted
