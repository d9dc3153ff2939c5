"""What Qwen3.5 and Qwen3.6 need beyond the plain transformer."""

import gguf
import numpy as np
from numpy.typing import NDArray

from support.convert import Config, ConversionError
from support.convert.checkpoint import Tensor, Tensors, derive

SKIPPED = ("model.visual.", "mtp.")  # the vision tower, and the layer that drafts tokens


def attention_interval(config: Config) -> int:
    kinds = config.get("layer_types")
    if not kinds:
        return int(config.get("full_attention_interval", 4))
    full = [layer + 1 for layer, kind in enumerate(kinds) if kind == "full_attention"]
    if not full or full != list(range(full[0], len(kinds) + 1, full[0])):
        raise ConversionError("layer_types must have full_attention at a fixed interval")
    return full[0]


def add_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = config.get("rope_parameters") or {}
    share = rope.get("partial_rotary_factor") or config.get("partial_rotary_factor", 0.25)
    writer.add_rope_dimension_count(int(config["head_dim"] * share))
    writer.add_rope_dimension_sections([*rope.get("mrope_section", [11, 11, 10]), 0][:4])
    writer.add_expert_shared_feed_forward_length(config["shared_expert_intermediate_size"])
    writer.add_full_attention_interval(attention_interval(config))
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])


def value_orders(config: Config) -> dict[str, tuple[int, NDArray[np.intp]]]:
    """For each tensor of a delta net that has value heads, their axis and its order in GGUF.

    The checkpoint keeps the value heads of a key head together. In GGUF they take turns.
    """
    key_heads, size = config["linear_num_key_heads"], config["linear_value_head_dim"]
    heads = np.arange(config["linear_num_value_heads"]).reshape(key_heads, -1).T.ravel()
    values = (heads[:, None] * size + np.arange(size)).ravel()
    queries_and_keys = np.arange(2 * key_heads * config["linear_key_head_dim"])
    channels = np.concatenate([queries_and_keys, len(queries_and_keys) + values])
    return {
        "in_proj_qkv.weight": (0, channels),
        "conv1d.weight": (0, channels),
        "in_proj_z.weight": (0, values),
        "out_proj.weight": (1, values),
        **dict.fromkeys(("in_proj_a.weight", "in_proj_b.weight", "A_log", "dt_bias"), (0, heads)),
    }


def reordered(tensor: Tensor, axis: int, order: NDArray[np.intp]) -> Tensor:
    return derive(tensor, lambda values: values.take(order, axis))


def adapt(config: Config, tensors: Tensors) -> Tensors:
    orders, adapted = value_orders(config), {}
    for stored_name, stored in tensors.items():
        if stored_name.startswith(SKIPPED):
            continue
        name, tensor = stored_name.replace(".language_model.", "."), stored
        delta_part = name.partition(".linear_attn.")[2]
        if delta_part in orders:
            tensor = reordered(tensor, *orders[delta_part])
        if delta_part == "A_log":
            tensor = derive(tensor, lambda values: -np.exp(values))
        elif delta_part == "conv1d.weight":
            tensor = derive(tensor, np.squeeze, (tensor.shape[0], tensor.shape[2]))
        elif name.endswith("norm.weight") and not delta_part:
            tensor = derive(tensor, lambda values: values + 1)
        adapted[name.replace(".dt_bias", ".dt_proj.bias")] = tensor
    return adapted
