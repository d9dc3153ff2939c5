"""GLM-5.3-Flash."""

from planted.families.deepseek import feed_forward, stream_mixers
from planted.shape import Keys, Rows, Shape
from planted.tensor_types import (
    BF16,
    F32,
    Q4_K,
    Q8_0,
)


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
