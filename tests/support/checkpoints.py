"""Small random models in transformers, the reference for the standard architectures."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from support.bare_checkpoint import tokenizer_files
from support.vocabulary import END_OF_TEXT, IM_END

# No two dimensions are equal and no setting is its default, so that a mix-up shows.
COMMON = {
    "vocab_size": 288,
    "hidden_size": 192,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 3,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
    "tie_word_embeddings": False,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": IM_END,
    "pad_token_id": None,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "qwen3_moe": {
        "num_experts": 10,
        "moe_intermediate_size": 96,
        "head_dim": 128,
        "norm_topk_prob": True,
    },
    # As published: llama.cpp cannot load an OLMoE that has fewer key heads than query heads.
    "olmoe": {"num_experts": 10, "num_key_value_heads": 6, "rms_norm_eps": 1e-5},
    "granitemoe": {
        "num_local_experts": 10,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "attention_multiplier": 0.2,
        "embedding_multiplier": 1.7,
        "residual_multiplier": 0.6,
        "logits_scaling": 3.0,
        "tie_word_embeddings": True,
    },
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    "gpt_oss": {
        "num_local_experts": 10,
        "head_dim": 64,
        "sliding_window": 12,
        # llama.cpp rounds the ends of YaRN's ramp to whole pairs. Here they are 0 and 9.9999.
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 65480.0,
            "factor": 4.0,
            "original_max_position_embeddings": 201,
            "truncate": False,
        },
        "max_position_embeddings": 804,
    },
    "qwen3_5_moe_text": {
        "num_experts": 10,
        "moe_intermediate_size": 96,
        "shared_expert_intermediate_size": 64,
        "head_dim": 80,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 48,
        "linear_value_head_dim": 48,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 5000.0,
            "partial_rotary_factor": 0.4,
            "mrope_section": [6, 5, 5],
        },
    },
}
DELTA_NET = {
    key: value
    for key, value in SETTINGS["qwen3_5_moe_text"].items()
    if "linear" in key or key in ("head_dim", "layer_types")
}


def partial_rope(share: float) -> dict[str, Any]:
    return {"rope_parameters": {**COMMON["rope_parameters"], "partial_rotary_factor": share}}


# The tests' own converter lacks these, so they run from their checkpoints, or through llama.cpp's.
CHECKPOINT_SETTINGS: dict[str, dict[str, Any]] = {
    "qwen3_next": {
        "num_experts": 10,
        "moe_intermediate_size": 96,
        "shared_expert_intermediate_size": 64,
        **DELTA_NET,
        **partial_rope(0.4),
    },
    "glm4_moe": {
        "n_routed_experts": 10,
        "moe_intermediate_size": 96,
        "n_shared_experts": 2,
        "routed_scaling_factor": 2.5,
        "head_dim": 48,
        "attention_bias": True,
        "use_qk_norm": True,
        **partial_rope(0.5),
    },
    "minimax_m2": {"num_local_experts": 10, "head_dim": 48, "rotary_dim": 24, **partial_rope(0.5)},
    "llama": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 48},
    "qwen3_5_text": DELTA_NET
    | {"rope_parameters": SETTINGS["qwen3_5_moe_text"]["rope_parameters"]},
}
QWEN38 = "qwen4_exp_text"
ALL_SETTINGS = SETTINGS | CHECKPOINT_SETTINGS
ALL_SETTINGS[QWEN38] = SETTINGS["qwen3_5_moe_text"] | {
    "output_gate_type": "sigmoid",
    "hc_lowrank": 32,
    "ple_layer_ids": [3],
    "ple_embed_dim": 128,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "split_ngram_parts": 2,
    # With few heads, scores often tie at zero, and each implementation breaks ties its own way.
    "indexer_n_heads": 24,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 64,
    "indexer_budget": 12,
    "indexer_compress_ratio": 4,
}
DENSE = ("llama", "qwen3", "qwen3_5_text")
ROUTER_GAIN = 2.0  # spreads the chosen experts' weights, so that their order matters


def random_model(model_type: str, **changes: Any) -> Any:
    """Every layer adds about as much as the embedding, so none can be wrong unnoticed."""
    settings = COMMON | ALL_SETTINGS[model_type] | changes
    if model_type in DENSE:
        settings = {
            key: value for key, value in settings.items() if not re.search("expert|moe", key)
        }
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    rng = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        shape = tuple(parameter.shape)
        if name.endswith("A_log"):
            values = rng.uniform(-4, 0, shape)  # memories of one token to a few dozen
        elif name.endswith(("bias", "sinks")):
            values = rng.normal(0, 4 if "gate_up" in name else 0.5, shape)  # some pass the limit
        elif model_type == QWEN38 and len(shape) == 1 and "linear_attn" not in name:
            values = rng.uniform(-0.5, 0.5, shape)  # a norm adds one
        elif len(shape) == 1:
            values = rng.uniform(0.5, 1.5, shape)
        elif "embed_tokens" in name:
            values = rng.normal(0, 0.5, shape)
        else:
            is_router = ".gate." in name or ".router." in name
            values = rng.normal(0, (ROUTER_GAIN if is_router else 1) * shape[-1] ** -0.5, shape)
        parameter.data = torch.from_numpy(values.astype(np.float32))
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.copy_(torch.from_numpy(rng.normal(0, 0.3, tuple(buffer.shape))))
    return model.eval()


def save_checkpoint(model: Any, folder: Path, **options: Any) -> Path:
    model.save_pretrained(folder, **options)
    for name, text in tokenizer_files().items():
        (folder / name).write_text(text)
    return folder


def reference_logits(model: Any, tokens: list[int]) -> NDArray[np.float32]:
    with torch.no_grad():
        return np.asarray(model(torch.tensor([tokens])).logits[0].numpy(), np.float32)
