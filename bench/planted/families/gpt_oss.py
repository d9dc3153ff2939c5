"""gpt-oss."""

from planted.shape import Keys, Rows, Shape
from planted.tensor_types import (
    F32,
)


def gpt_oss_layer(shape: Shape, _layer: int) -> Rows:
    width, queries = shape.width, shape.heads * 64
    matrices: Rows = [
        ("attn_q", [width, queries], shape.dense_type),
        ("attn_k", [width, 8 * 64], shape.dense_type),
        ("attn_v", [width, 8 * 64], shape.dense_type),
        ("attn_output", [queries, width], shape.dense_type),
        ("ffn_gate_inp", [width, shape.experts], F32),
    ]
    return [
        *matrices,
        *((f"{name}.bias", sizes[1:], F32) for name, sizes, _ in matrices),
        ("attn_sinks", [shape.heads], F32),
        ("ffn_gate_exps.bias", [shape.expert_width, shape.experts], F32),
        ("ffn_up_exps.bias", [shape.expert_width, shape.experts], F32),
        ("ffn_down_exps.bias", [width, shape.experts], F32),
    ]


def gpt_oss_keys(shape: Shape) -> Keys:
    return {
        "context_length": 131072,
        "feed_forward_length": shape.expert_width,
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.sliding_window": 128,
        "rope.freq_base": 150000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
