"""Qwen3, Qwen3.5 and Qwen3.8."""

import math
from array import array

from planted.shape import Keys, Rows, Shape, plain_ends
from planted.tables import (
    TABLE_HEADS,
    TABLE_LAYER,
    TABLE_TYPE,
    table_head_sizes,
    table_keys,
)
from planted.tensor_types import (
    F32,
    IQ2_S,
    IQ3_S,
    IQ3_XXS,
    IQ4_NL,
    IQ4_XS,
    Q2_0,
    Q8_0,
    Type,
)

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
STREAMS, STREAM_RANK = 4, 320  # Qwen3.8's residual streams, and the rank of their gates


def qwen3_layer(shape: Shape, _layer: int) -> Rows:
    return [
        ("attn_q", [shape.width, shape.heads * 128], Q8_0),
        ("attn_k", [shape.width, 4 * 128], Q8_0),
        ("attn_v", [shape.width, 4 * 128], Q8_0),
        ("attn_q_norm", [128], F32),
        ("attn_k_norm", [128], F32),
        ("attn_output", [shape.heads * 128, shape.width], Q8_0),
        ("ffn_gate_inp", [shape.width, shape.experts], F32),
    ]


def qwen3_keys(shape: Shape) -> Keys:
    return {
        "context_length": 40960,
        "feed_forward_length": shape.top_k * shape.expert_width,
        "attention.head_count_kv": 4,
        "attention.key_length": 128,
        "attention.value_length": 128,
        "rope.freq_base": 1000000.0,
    }


def delta_key_heads(shape: Shape) -> int:
    return 2 * shape.heads // shape.value_heads_per_key


def qwen35_layer(shape: Shape, layer: int) -> Rows:
    width, kind = shape.width, shape.dense_type
    values, queries = 2 * shape.heads * 128, shape.heads * 256
    channels = values + 2 * delta_key_heads(shape) * 128
    attention: Rows = [
        ("attn_q", [width, 2 * queries], kind),
        ("attn_k", [width, 2 * 256], kind),
        ("attn_v", [width, 2 * 256], kind),
        ("attn_q_norm", [256], F32),
        ("attn_k_norm", [256], F32),
        ("attn_output", [queries, width], kind),
    ]
    delta_net: Rows = [
        ("attn_qkv", [width, channels], kind),
        ("attn_gate", [width, values], kind),
        ("ssm_alpha", [width, 2 * shape.heads], kind),
        ("ssm_beta", [width, 2 * shape.heads], kind),
        ("ssm_conv1d", [4, channels], F32),
        ("ssm_a", [2 * shape.heads], F32),
        ("ssm_dt.bias", [2 * shape.heads], F32),
        ("ssm_norm", [128], F32),
        ("ssm_out", [values, width], kind),
    ]
    return [
        *(attention if layer % 4 == 3 else delta_net),
        ("ffn_gate_inp", [width, shape.experts], F32),
        ("ffn_gate_inp_shexp", [width], F32),
        ("ffn_gate_shexp", [width, shape.expert_width], kind),
        ("ffn_up_shexp", [width, shape.expert_width], kind),
        ("ffn_down_shexp", [shape.expert_width, width], kind),
    ]


def qwen35_keys(shape: Shape) -> Keys:
    return {
        "context_length": 262144,
        "attention.head_count_kv": 2,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 10000000.0,
        "full_attention_interval": 4,
        "expert_shared_feed_forward_length": shape.expert_width,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": delta_key_heads(shape),
        "ssm.time_step_rank": 2 * shape.heads,
        "ssm.inner_size": 2 * shape.heads * 128,
    }


def stream_gate(shape: Shape, prefix: str) -> Rows:
    streams = STREAMS * shape.width
    return [
        (f"{prefix}_norm", [streams], F32),
        (f"{prefix}_down", [streams, STREAM_RANK], shape.dense_type),
        (f"{prefix}_up", [STREAM_RANK, streams], shape.dense_type),
    ]


def qwen4_ends(shape: Shape) -> Rows:
    padded = math.ceil(sum(table_head_sizes(shape)) / 128) * 128
    table = ("per_layer_token_embd", [shape.width // TABLE_HEADS, padded], TABLE_TYPE)
    return [*plain_ends(shape), table, *stream_gate(shape, "output_hc")]


def qwen4_layer(shape: Shape, layer: int) -> Rows:
    width, streams, kind = shape.width, STREAMS * shape.width, shape.dense_type
    rows = qwen35_layer(shape, layer)
    for prefix in ("hc_attn", "hc_ffn"):
        rows += [*stream_gate(shape, prefix), (f"{prefix}_inject", [streams, STREAMS], kind)]
    if layer % 4 == 3:
        rows += [
            ("indexer.q_proj", [width, 4 * 128], kind),
            ("indexer.k_proj", [width, 128], kind),
            ("indexer.q_norm", [128], F32),
            ("indexer.k_norm", [128], F32),
        ]
    if layer == TABLE_LAYER:
        rows += [
            ("ple_key", [width, streams], kind),
            ("ple_value", [width, width], kind),
            ("ple_conv1d", [4, streams], F32),
            *((f"ple_norm_{part}", [streams], F32) for part in ("key", "query", "conv")),
        ]
    return rows


def qwen4_keys(shape: Shape) -> Keys:
    return {
        **qwen35_keys(shape),
        **table_keys(shape),
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": STREAM_RANK,
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 2048,
        "attention.compress_ratios": [4 if layer % 4 == 3 else 0 for layer in range(shape.layers)],
        "ple.layers": [TABLE_LAYER],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": TABLE_HEADS // 2,
        "ple.conv_kernel": 4,
        "ple.eos_token_id": next(iter(shape.control_tokens)),
        "ple.layer_multipliers": array("Q", [23703573157769, 20109073645365, 8052911324071]),
    }


def qwen38_expert_types(layer: int) -> tuple[Type, Type]:
    """The types and total size of ISTA's IQ3_S file. Which layer has which is a guess."""
    up = IQ4_XS if layer == 7 else (IQ2_S, IQ3_XXS, IQ3_S, IQ2_S, IQ3_XXS)[layer % 5]
    return up, Q2_0 if layer % 16 in (1, 6, 12) else IQ4_NL
