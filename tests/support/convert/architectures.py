"""Turns config.json into GGUF's keys, as llama.cpp names them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import gguf

from support.convert import Config, ConversionError, gpt_oss, qwen35
from support.convert.checkpoint import Tensors


@dataclass(frozen=True)
class Architecture:
    id: gguf.MODEL_ARCH
    # GGUF rotates adjacent pairs of Q and K here, where transformers pairs the two halves.
    interleaves_rotary: bool = False
    # Settings that GGUF has no key for, and the values that its readers take for granted.
    implied: Config = field(default_factory=dict)
    # llama.cpp's name for this family's tokenizer, when that only has GPT-2's word pattern.
    plain_pre_tokenizer: str = "gpt-2"
    # The family's own keys, and whatever brings its tensors to the names and values of the rest.
    add_keys: Callable[[gguf.GGUFWriter, Config], None] = lambda _writer, _config: None
    adapt: Callable[[Config, Tensors], Tensors] = lambda _config, tensors: tensors

    @property
    def name(self) -> str:
        return str(gguf.MODEL_ARCH_NAMES[self.id])


ARCHITECTURES = {
    "qwen3_moe": Architecture(
        gguf.MODEL_ARCH.QWEN3MOE,
        implied={"norm_topk_prob": True, "decoder_sparse_step": 1, "use_sliding_window": False},
    ),
    "olmoe": Architecture(
        gguf.MODEL_ARCH.OLMOE,
        implied={"norm_topk_prob": False, "clip_qkv": None},
        plain_pre_tokenizer="olmo",
    ),
    "granitemoe": Architecture(
        gguf.MODEL_ARCH.GRANITE_MOE, interleaves_rotary=True, plain_pre_tokenizer="refact"
    ),
    "mixtral": Architecture(
        gguf.MODEL_ARCH.LLAMA, interleaves_rotary=True, implied={"sliding_window": None}
    ),
    "qwen3_5_moe_text": Architecture(
        gguf.MODEL_ARCH.QWEN35MOE, add_keys=qwen35.add_keys, adapt=qwen35.adapt
    ),
    "gpt_oss": Architecture(
        gguf.MODEL_ARCH.GPT_OSS,
        implied={"swiglu_limit": 7.0, "swiglu_alpha": 1.702, "attention_bias": True},
        add_keys=gpt_oss.add_keys,
        adapt=gpt_oss.adapt,
    ),
}


def identify(config: Config) -> Architecture:
    kind = config.get("model_type")
    if kind not in ARCHITECTURES:
        raise ConversionError(f"model_type is {kind}; these convert: {', '.join(ARCHITECTURES)}")
    architecture = ARCHITECTURES[kind]
    for key, value in {"hidden_act": "silu", **architecture.implied}.items():
        if config.get(key, value) != value:
            raise ConversionError(f"{key} is {config[key]}, but GGUF implies {value} for {kind}")
    return architecture


def expert_count(config: Config) -> int:
    return int(config.get("num_experts") or config["num_local_experts"])


def head_width(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def add_rotary_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    # transformers 5 gathers in rope_parameters what earlier versions kept apart.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    writer.add_rope_freq_base(rope.get("rope_theta") or config["rope_theta"])
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return
    if kind not in ("linear", "yarn"):
        raise ConversionError(f"rope_type is {kind}; these convert: default, linear, yarn")
    writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
    writer.add_rope_scaling_factor(rope["factor"])
    if kind == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        for key, add in (
            ("attention_factor", writer.add_rope_scaling_yarn_attn_factor),
            ("beta_fast", writer.add_rope_scaling_yarn_beta_fast),
            ("beta_slow", writer.add_rope_scaling_yarn_beta_slow),
        ):
            if rope.get(key) is not None:
                add(rope[key])


def add_model_keys(writer: gguf.GGUFWriter, architecture: Architecture, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-5))  # OLMoE's omits it
    writer.add_expert_count(expert_count(config))
    writer.add_expert_used_count(config["num_experts_per_tok"])
    add_rotary_keys(writer, config)
    if config.get("head_dim"):
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if architecture.interleaves_rotary:
        writer.add_vocab_size(config["vocab_size"])
        writer.add_rope_dimension_count(head_width(config))
    for key, add in (
        ("intermediate_size", writer.add_feed_forward_length),
        ("moe_intermediate_size", writer.add_expert_feed_forward_length),
        ("attention_multiplier", writer.add_attention_scale),
        ("embedding_multiplier", writer.add_embedding_scale),
        ("residual_multiplier", writer.add_residual_scale),
        ("logits_scaling", writer.add_logit_scale),
    ):
        if key in config:
            add(config[key])
    architecture.add_keys(writer, config)
