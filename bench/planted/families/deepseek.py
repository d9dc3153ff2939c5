"""DeepSeek V4 and V4.1."""

from array import array
from ctypes import c_int32

from planted.shape import Keys, Rows, Shape, kept
from planted.tables import (
    ENGRAM_HEADS,
    ENGRAM_LAYERS,
    ENGRAM_WIDTH,
    TABLE_TYPE,
    table_head_sizes,
    table_keys,
)
from planted.tensor_types import (
    F16,
    F32,
    I32,
    Q8_0,
    Type,
)

# V4.1's layers that make rows, and that choose among them.
ROW_MAKERS, ROW_CHOOSERS = (2, 8, 14, 20), (2, 8, 14, 20, 24, 28, 32, 36)
ENGRAM_IDS = 99092
ENGRAM_MULTIPLIERS = (
    *(76632096046245, 4839876093313, 35959672319349, 73987337458391),
    *(67716810739261, 51510806800915, 30921347202721, 82619226485591),
)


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
