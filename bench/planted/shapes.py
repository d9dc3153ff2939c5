"""The published models' tensors and metadata. Dimensions are in GGUF's order: the row first."""

import math
from array import array
from collections.abc import Callable
from ctypes import c_int32
from dataclasses import dataclass, replace
from itertools import accumulate, count, islice

from planted.tensor_types import (
    BF16,
    F16,
    F32,
    I32,
    IQ2_S,
    IQ2_XXS,
    IQ3_S,
    IQ3_XXS,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
    Q2_0,
    Q2_K,
    Q4_K,
    Q8_0,
    Type,
)

FIRST_TOKEN = 1000  # token FIRST_TOKEN + i reads " ti"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
STREAMS, STREAM_RANK = 4, 320  # Qwen3.8's residual streams, and the rank of their gates
TABLE_HEADS, TABLE_TYPE, TABLE_LAYER = 16, IQ4_NL, 1  # its n-gram table
# DeepSeek V4.1's layers that have an Engram table, that make rows, and that choose among them.
ENGRAM_LAYERS, ROW_MAKERS, ROW_CHOOSERS = (1, 14), (2, 8, 14, 20), (2, 8, 14, 20, 24, 28, 32, 36)
ENGRAM_HEADS, ENGRAM_WIDTH, ENGRAM_IDS = 24, 256, 99092
ENGRAM_MULTIPLIERS = (
    *(76632096046245, 4839876093313, 35959672319349, 73987337458391),
    *(67716810739261, 51510806800915, 30921347202721, 82619226485591),
)

Keys = dict[str, object]
Rows = list[tuple[str, list[int], Type]]


@dataclass(frozen=True)
class Tensor:
    name: str
    dimensions: list[int]
    type: Type

    @property
    def size(self) -> int:
        return self.type.size(math.prod(self.dimensions))


@dataclass(frozen=True)
class Shape:
    title: str
    architecture: str
    layers: int
    hash_layers: int  # the first layers route by token id
    width: int  # an order that `hadamard` can make
    heads: int
    experts: int
    top_k: int
    expert_width: int
    expert_types: tuple[tuple[Type, Type], ...]  # of `gate` and `up`, and of `down`; layers cycle
    vocabulary: int
    control_tokens: dict[int, str]  # the first two begin and end a text
    tokens: int  # of synthetic routing
    routing_noise: float  # gives synthetic routing 74% LRU hits with 17% of the experts cached
    dense_type: Type = Q8_0
    value_heads_per_key: int = 2  # in a delta net
    table_head_rows: int = 0  # each head of the n-gram table has a prime number, at least this
    dense_layers: int = 0  # the first layers have no experts


def deepseek4_ratio(layer: int) -> int:
    return 0 if layer < 2 else 128 if layer % 2 else 4


def deepseek4_ends(shape: Shape) -> Rows:
    return [
        ("token_embd", [shape.width, shape.vocabulary], F16),
        ("output_hc_fn", [4 * shape.width, 4], F16),
        ("output_hc_base", [4], F32),
        ("output_hc_scale", [1], F32),
    ]


def stream_mixers(shape: Shape) -> Rows:
    rows: Rows = []
    for part in ("attn", "ffn"):
        rows += [
            (f"hc_{part}_fn", [4 * shape.width, 24], F16),
            (f"hc_{part}_scale", [3], F32),
            (f"hc_{part}_base", [24], F32),
        ]
    return rows


def feed_forward(shape: Shape, inner: int, suffix: str) -> Rows:
    return [
        (f"ffn_gate{suffix}", [shape.width, inner], Q8_0),
        (f"ffn_up{suffix}", [shape.width, inner], Q8_0),
        (f"ffn_down{suffix}", [inner, shape.width], Q8_0),
    ]


def deepseek_layer(shape: Shape, query_rank: int, router_type: Type) -> Rows:
    """What every layer of V4 and of V4.1 has."""
    width = shape.width
    return [
        ("attn_q_a", [width, query_rank], Q8_0),
        ("attn_q_a_norm", [query_rank], F32),
        ("attn_q_b", [query_rank, shape.heads * 512], Q8_0),
        ("attn_kv", [width, 512], Q8_0),
        ("attn_kv_a_norm", [512], F32),
        ("attn_sinks", [shape.heads], F32),
        ("attn_output_a", [shape.heads * 512 // 8, 8192], Q8_0),
        ("attn_output_b", [8192, width], Q8_0),
        ("ffn_gate_inp", [width, shape.experts], router_type),
        *feed_forward(shape, shape.expert_width, "_shexp"),
        *stream_mixers(shape),
    ]


def deepseek4_layer(shape: Shape, layer: int) -> Rows:
    width, ratio = shape.width, deepseek4_ratio(layer)
    rows = deepseek_layer(shape, 1024, F16)
    for part, head, present in (("attn", 512, ratio > 0), ("indexer", 128, ratio == 4)):
        if present:
            projected = head * (2 if ratio == 4 else 1)
            rows += [
                (f"{part}_compressor_ape", [projected, ratio], F16),
                (f"{part}_compressor_kv", [width, projected], F16),
                (f"{part}_compressor_gate", [width, projected], F16),
                (f"{part}_compressor_norm", [head], F32),
            ]
    if ratio == 4:
        rows += [("indexer.attn_q_b", [1024, 8192], F16), ("indexer.proj", [width, 64], F16)]
    if layer < shape.hash_layers:
        return [*rows, ("ffn_gate_tid2eid", [shape.top_k, shape.vocabulary], I32)]
    return [*rows, ("exp_probs_b.bias", [shape.experts], F32)]


def deepseek4_keys(shape: Shape) -> Keys:
    return {
        "context_length": 1048576,
        "vocab_size": shape.vocabulary,
        "attention.head_count_kv": 1,
        "attention.key_length": 512,
        "attention.value_length": 512,
        "attention.q_lora_rank": 1024,
        "attention.output_lora_rank": 1024,
        "attention.output_group_count": 8,
        "attention.sliding_window": 128,
        "attention.compress_rope_freq_base": 160000.0,
        "attention.compress_ratios": [*map(deepseek4_ratio, range(shape.layers)), 0],
        "attention.indexer.head_count": 64,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 512,
        "rope.dimension_count": 64,
        "rope.freq_base": 10000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 16.0,
        "rope.scaling.original_context_length": 65536,
        "rope.scaling.yarn_beta_fast": 32.0,
        "rope.scaling.yarn_beta_slow": 1.0,
        "expert_shared_count": 1,
        "expert_gating_func": 4,
        "expert_weights_scale": 1.5,
        "expert_weights_norm": True,
        "swiglu_clamp_exp": [10.0] * shape.layers,
        "hash_layer_count": shape.hash_layers,
        "hyper_connection.count": 4,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "nextn_predict_layers": 1,
    }


def plain_ends(shape: Shape) -> Rows:
    return [("token_embd", [shape.width, shape.vocabulary], shape.dense_type)]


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


def is_prime(number: int) -> bool:
    return number > 1 and all(number % factor for factor in range(2, math.isqrt(number) + 1))


def kept(shape: Shape, layers: tuple[int, ...]) -> list[int]:
    return [layer for layer in layers if layer < shape.layers]


def table_heads(shape: Shape) -> tuple[int, int]:
    """How many there are in all, and the values in a row."""
    if shape.architecture == "deepseek41":
        return ENGRAM_HEADS * len(kept(shape, ENGRAM_LAYERS)), ENGRAM_WIDTH
    return TABLE_HEADS, shape.width // TABLE_HEADS


def table_head_sizes(shape: Shape) -> list[int]:
    return list(islice(filter(is_prime, count(shape.table_head_rows)), table_heads(shape)[0]))


def with_table_of(shape: Shape, size: float) -> Shape:
    """The shape with an n-gram table of about this many bytes."""
    rows = math.ceil(size / TABLE_TYPE.size(math.prod(table_heads(shape))))
    return replace(shape, table_head_rows=rows)


def table_keys(shape: Shape) -> Keys:
    sizes = table_head_sizes(shape)
    return {
        "embedding_length_per_layer_input": table_heads(shape)[1],
        "ple.head_vocab_sizes": array("Q", sizes),
        "ple.head_offsets": array("Q", accumulate(sizes[:-1], initial=0)),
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


def deepseek41_ratio(layer: int) -> int:
    return 0 if layer < ROW_MAKERS[0] else 2 if layer < ROW_MAKERS[-1] else 1


def deepseek41_ends(shape: Shape) -> Rows:
    return [
        ("token_embd", [shape.width, shape.vocabulary], F16),
        ("per_layer_token_embd", [ENGRAM_WIDTH, sum(table_head_sizes(shape))], TABLE_TYPE),
    ]


def deepseek41_layer(shape: Shape, layer: int) -> Rows:
    width = shape.width
    rows = [*deepseek_layer(shape, 1280, F32), ("exp_probs_b.bias", [shape.experts], F32)]
    if layer in ENGRAM_LAYERS:
        rows += [
            ("engram_kv", [ENGRAM_HEADS * ENGRAM_WIDTH, 5 * width], F16),
            ("engram_gate", [width, 4], F32),
        ]
    if layer in ROW_MAKERS:
        rows += [
            ("attn_compressor_kv", [width, 512], F16),
            ("attn_compressor_norm", [512], F32),
            ("indexer.attn_k", [512, 128], F16),
            ("indexer.k_norm", [128], F32),
        ]
    if layer in ROW_MAKERS and deepseek41_ratio(layer) > 1:
        rows += [("attn_compressor_gate", [width, 512], F16)]
    if layer in ROW_CHOOSERS:
        rows += [("indexer.attn_q_b", [1280, 32 * 128], F16), ("indexer.proj", [width, 32], F16)]
    return rows


def deepseek41_keys(shape: Shape) -> Keys:
    tables = kept(shape, ENGRAM_LAYERS)
    keys = {
        **deepseek4_keys(shape),
        **table_keys(shape),
        "attention.layer_norm_rms_epsilon": 1e-20,
        "attention.q_lora_rank": 1280,
        "attention.compress_ratios": [*map(deepseek41_ratio, range(shape.layers))],
        "attention.kv_source_layers": kept(shape, ROW_MAKERS),
        "attention.indexer.head_count": 32,
        "attention.indexer.source_layers": kept(shape, ROW_CHOOSERS),
        "ple.layers": tables,
        "ple.ngram_size": 4,
        "ple.heads_per_ngram": ENGRAM_HEADS // 3,
        "ple.layer_multipliers": array("Q", ENGRAM_MULTIPLIERS[: 4 * len(tables)]),
        "engram.token_map": [token % ENGRAM_IDS for token in range(shape.vocabulary)],
        "engram.pad_token_id": 2,
    }
    del keys["nextn_predict_layers"]
    if ROW_MAKERS[-1] < shape.layers:
        keys |= {
            "attention.indexer.candidate_source_layer": c_int32(ROW_MAKERS[-1]),
            "attention.indexer.candidate_top_k_blocks": 2048,
            "attention.indexer.candidate_block_size": 8,
        }
    return keys


def glm5_attention(shape: Shape) -> Rows:
    width, heads = shape.width, shape.heads
    return [
        ("attn_q_a", [width, 1536], Q8_0),
        ("attn_q_a_norm", [1536], F32),
        ("attn_q_b", [1536, heads * 256], Q8_0),
        ("attn_kv_a_mqa", [width, 512], Q8_0),
        ("attn_kv_a_norm", [512], F32),
        ("attn_k_b", [256, 512, heads], Q8_0),
        ("attn_v_b", [512, 256, heads], Q8_0),
        ("attn_output", [heads * 256, width], Q8_0),
        ("indexer.attn_q_b", [1536, 32 * 128], BF16),
        ("indexer.attn_k", [width, 128], BF16),
        ("indexer.proj", [width, 32], BF16),
        ("indexer.k_norm", [128], F32),
        ("indexer.k_norm.bias", [128], F32),
        ("indexer_compressor_gate", [width, 128], BF16),
        ("indexer_compressor_ape", [128, 4], F32),
    ]


def glm5_delta_net(shape: Shape) -> Rows:
    width, channels = shape.width, shape.heads * 128
    return [
        ("attn_q", [width, channels], Q4_K),
        ("attn_k", [width, channels], Q4_K),
        ("attn_v", [width, channels], Q8_0),
        *((f"ssm_conv1d_{part}", [4, 1, channels], F32) for part in "qkv"),
        *((f"ssm_{part}_a", [width, 128], Q8_0) for part in "fg"),
        *((f"ssm_{part}_b", [128, channels], Q8_0) for part in "fg"),
        ("ssm_dt.bias", [channels], F32),
        ("ssm_a", [shape.heads], F32),
        ("ssm_beta", [width, shape.heads], Q8_0),
        ("ssm_norm", [128], F32),
        ("attn_output", [channels, width], Q8_0),
    ]


def glm5_layer(shape: Shape, layer: int) -> Rows:
    rows = stream_mixers(shape) + (glm5_attention if layer % 4 == 3 else glm5_delta_net)(shape)
    if layer < shape.dense_layers:
        return rows + feed_forward(shape, 6 * shape.expert_width, "")
    return [
        *rows,
        ("ffn_gate_inp", [shape.width, shape.experts], F32),
        ("exp_probs_b.bias", [shape.experts], F32),
        *feed_forward(shape, shape.expert_width, "_shexp"),
    ]


def glm5_keys(shape: Shape) -> Keys:
    return {
        "context_length": 1048576,
        "vocab_size": shape.vocabulary,
        "attention.head_count_kv": [int(layer % 4 == 3) for layer in range(shape.layers)],
        "attention.q_lora_rank": 1536,
        "attention.kv_lora_rank": 512,
        "attention.key_length": 512,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-6,
        "attention.indexer.head_count": 32,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 2048,
        "attention.indexer.kpool": 4,
        "rope.dimension_count": 0,
        "kda.head_dim": 128,
        "kda.gate_lower_bound": -5.0,
        "ssm.conv_kernel": 4,
        "hyper_connection.count": 4,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "leading_dense_block_count": shape.dense_layers,
        "feed_forward_length": 6 * shape.expert_width,
        "expert_shared_count": 1,
        "expert_gating_func": 2,
        "expert_weights_scale": 2.5,
        "expert_weights_norm": True,
        "swiglu_clamp_exp": [10.0] * shape.layers,
        "swiglu_clamp_shexp": [10.0] * shape.layers,
    }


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


@dataclass(frozen=True)
class Architecture:
    """What differs between architectures; `tensors` and `metadata` add what they share."""

    ends: Callable[[Shape], Rows]
    layer: Callable[[Shape, int], Rows]
    keys: Callable[[Shape], Keys]
    tokenizer: Keys
    layer_norms: tuple[str, ...] = ("attn_norm", "ffn_norm")
    final_norms: tuple[str, ...] = ("output_norm",)


ARCHITECTURES = {
    "deepseek4": Architecture(
        deepseek4_ends, deepseek4_layer, deepseek4_keys, {"ggml.pre": "joyai-llm"}
    ),
    "deepseek41": Architecture(
        deepseek41_ends, deepseek41_layer, deepseek41_keys, {"ggml.pre": "joyai-llm"}
    ),
    "glm5-next": Architecture(plain_ends, glm5_layer, glm5_keys, {"ggml.pre": "glm4"}),
    "qwen3moe": Architecture(
        plain_ends, qwen3_layer, qwen3_keys, {"ggml.pre": "qwen2", "chat_template": CHATML}
    ),
    "qwen35moe": Architecture(
        plain_ends,
        qwen35_layer,
        qwen35_keys,
        {"ggml.pre": "qwen35", "chat_template": CHATML},
        ("attn_norm", "post_attention_norm"),
    ),
    "qwen4exp": Architecture(
        qwen4_ends,
        qwen4_layer,
        qwen4_keys,
        {"ggml.pre": "qwen35", "chat_template": CHATML},
        layer_norms=(),
        final_norms=(),
    ),
    "gpt-oss": Architecture(
        plain_ends,
        gpt_oss_layer,
        gpt_oss_keys,
        {"ggml.pre": "gpt-4o"},
        ("attn_norm", "post_attention_norm"),
    ),
}

DEEPSEEK4 = Shape(
    title="DeepSeek V4 Flash shape",
    architecture="deepseek4",
    layers=43,
    hash_layers=3,
    width=4096,
    heads=64,
    experts=256,
    top_k=6,
    expert_width=2048,
    expert_types=((IQ2_XXS, Q2_K),),
    vocabulary=129280,
    control_tokens={
        0: "<｜begin▁of▁sentence｜>",
        1: "<｜end▁of▁sentence｜>",
        2: "<｜▁pad▁｜>",
        128803: "<｜User｜>",
        128804: "<｜Assistant｜>",
        128821: "<think>",
        128822: "</think>",
        128825: "｜DSML｜",
    },
    tokens=1025,
    routing_noise=1.0,
)
DEEPSEEK41 = replace(
    DEEPSEEK4,
    title="DeepSeek V4.1 Flash shape",
    architecture="deepseek41",
    layers=40,
    hash_layers=0,
    width=5120,
    experts=384,
    expert_width=2304,
    control_tokens=DEEPSEEK4.control_tokens | {128799: "<｜System｜>"},
    routing_noise=1.1,
    table_head_rows=16_000_000,
)
GLM53 = Shape(
    title="GLM-5.3-Flash shape",
    architecture="glm5-next",
    layers=45,
    hash_layers=0,
    width=4096,
    heads=64,
    experts=288,
    top_k=8,
    expert_width=2048,
    expert_types=((IQ2_XXS, Q2_K),),
    vocabulary=154880,
    control_tokens={
        154822: "[gMASK]",
        154820: "<|endoftext|>",
        154824: "<sop>",
        154826: "<|system|>",
        154827: "<|user|>",
        154828: "<|assistant|>",
        154829: "<|observation|>",
    },
    tokens=1025,
    routing_noise=1.0,
    dense_layers=3,
)
QWEN3 = Shape(
    title="Qwen3-30B-A3B shape",
    architecture="qwen3moe",
    layers=48,
    hash_layers=0,
    width=2048,
    heads=32,
    experts=128,
    top_k=8,
    expert_width=768,
    expert_types=((Q8_0, Q8_0),),
    vocabulary=151936,
    control_tokens={151643: "<|endoftext|>", 151645: "<|im_end|>", 151644: "<|im_start|>"},
    tokens=1025,
    routing_noise=0.75,
)
QWEN36 = Shape(
    title="Qwen3.6-35B-A3B shape",
    architecture="qwen35moe",
    layers=40,
    hash_layers=0,
    width=2048,
    heads=16,
    experts=256,
    top_k=8,
    expert_width=512,
    expert_types=((BF16, BF16),),
    vocabulary=248320,
    control_tokens={248044: "<|endoftext|>", 248046: "<|im_end|>", 248045: "<|im_start|>"},
    tokens=1025,
    routing_noise=1.0,
    dense_type=BF16,
)
QWEN38 = Shape(
    title="Qwen3.8-Flash-Next shape",
    architecture="qwen4exp",
    layers=48,
    hash_layers=0,
    width=2560,
    heads=24,
    experts=512,
    top_k=10,
    expert_width=640,
    expert_types=tuple(map(qwen38_expert_types, range(48))),
    vocabulary=248320,
    control_tokens=QWEN36.control_tokens,
    tokens=1025,
    routing_noise=1.0,
    value_heads_per_key=3,
    table_head_rows=20_000_000,
)
GPT_OSS = Shape(
    title="gpt-oss-120b shape",
    architecture="gpt-oss",
    layers=36,
    hash_layers=0,
    width=2880,
    heads=64,
    experts=128,
    top_k=4,
    expert_width=2880,
    expert_types=((MXFP4, MXFP4),),
    vocabulary=201088,
    control_tokens={
        199998: "<|startoftext|>",
        200002: "<|return|>",
        200005: "<|channel|>",
        200006: "<|start|>",
        200007: "<|end|>",
        200008: "<|message|>",
        200012: "<|call|>",
    },
    tokens=1025,
    routing_noise=0.9,
)
TINY = replace(
    QWEN3,
    title="Tiny model",
    layers=4,
    width=512,
    heads=4,
    experts=64,
    top_k=4,
    expert_width=256,
    vocabulary=2048,
    control_tokens=dict(enumerate(QWEN3.control_tokens.values())),
    tokens=256,
)
TINY_DEEPSEEK4 = replace(
    TINY,
    title="Tiny model of DeepSeek V4's kind",
    architecture="deepseek4",
    layers=5,
    hash_layers=1,
    heads=8,
    expert_types=DEEPSEEK4.expert_types,
    control_tokens={i: DEEPSEEK4.control_tokens[i] for i in range(3)},
)
SHAPES = {
    "deepseek4": DEEPSEEK4,
    "v4.1": DEEPSEEK41,
    "glm5.3": GLM53,
    "qwen3": QWEN3,
    "qwen3.6": QWEN36,
    "qwen3.8": QWEN38,
    "gpt-oss": GPT_OSS,
    "tiny": TINY,
    "tiny-deepseek4": TINY_DEEPSEEK4,
}


def layer_rows(shape: Shape, layer: int) -> Rows:
    architecture = ARCHITECTURES[shape.architecture]
    width, inner = shape.width, shape.expert_width
    up, down = shape.expert_types[layer % len(shape.expert_types)]
    experts: Rows = [
        ("ffn_gate_exps", [width, inner, shape.experts], up),
        ("ffn_up_exps", [width, inner, shape.experts], up),
        ("ffn_down_exps", [inner, width, shape.experts], down),
    ]
    return [
        *architecture.layer(shape, layer),
        *((norm, [width], F32) for norm in architecture.layer_norms),
        *(experts if layer >= shape.dense_layers else []),
    ]


def fewest_layers(shape: Shape) -> int:
    """That a file may be cut to."""
    if shape.architecture == "deepseek41":
        return 1 + ROW_MAKERS[0]
    return 1 + (TABLE_LAYER if shape.table_head_rows else shape.hash_layers + shape.dense_layers)


def tensors_of(rows: Rows) -> list[Tensor]:
    return [
        Tensor(n if n.endswith((".bias", ".ssm_a")) else f"{n}.weight", d, t) for n, d, t in rows
    ]


def tensors(shape: Shape) -> list[Tensor]:
    architecture = ARCHITECTURES[shape.architecture]
    rows = architecture.ends(shape)
    rows += [(norm, [shape.width], F32) for norm in architecture.final_norms]
    rows += [("output", [shape.width, shape.vocabulary], shape.dense_type)]
    for layer in range(shape.layers):
        rows += [(f"blk.{layer}.{n}", sizes, kind) for n, sizes, kind in layer_rows(shape, layer)]
    return tensors_of(rows)


def vocabulary(shape: Shape) -> list[str]:
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*map(chr, shown), *(chr(256 + i) for i in range(256 - len(shown)))]
    words = [f"Ġu{i}" for i in range(FIRST_TOKEN)]
    words += [f"Ġt{i}" for i in range(shape.vocabulary - FIRST_TOKEN)]
    words[3:260] = [*alphabet, "ĠĠ"]
    return [shape.control_tokens.get(i, word) for i, word in enumerate(words)]


def metadata(shape: Shape, routing: str) -> Keys:
    architecture = ARCHITECTURES[shape.architecture]
    model = {
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "attention.head_count": shape.heads,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
        "expert_feed_forward_length": shape.expert_width,
        **architecture.keys(shape),
    }
    begin, end, *_ = shape.control_tokens
    tokenizer = {
        "ggml.model": "gpt2",
        "ggml.tokens": vocabulary(shape),
        "ggml.merges": ["Ġ Ġ"],
        "ggml.token_type": [3 if i in shape.control_tokens else 1 for i in range(shape.vocabulary)],
        "ggml.bos_token_id": begin,
        "ggml.eos_token_id": end,
        "ggml.add_bos_token": False,
        "ggml.add_eos_token": False,
        **architecture.tokenizer,
    }
    return {
        "general.architecture": shape.architecture,
        "general.name": f"{shape.title}, random weights, {routing}",
        **{f"{shape.architecture}.{key}": value for key, value in model.items()},
        **{f"tokenizer.{key}": value for key, value in tokenizer.items()},
    }
