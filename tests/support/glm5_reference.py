"""transformers' Glm5NextForConditionalGeneration, loaded with the values of GGUF tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import Glm5NextConfig, Glm5NextForConditionalGeneration

from support.deepseek4_reference import LAYER_NAMES as V4_NAMES
from support.gguf_files import Tensor
from support.glm5_model import Shape

TEXT = "model.language_model"
NAMES = {
    "token_embd": f"{TEXT}.embed_tokens.weight",
    "output_norm": f"{TEXT}.norm.weight",
    "output": "lm_head.weight",
}
MIXER_NAMES = {
    **{f"attn_{part}": f"{part}_proj.weight" for part in "qkv"},
    **{f"ssm_f_{part}": f"forget_gate.f_{part}_proj.weight" for part in "ab"},
    **{f"ssm_g_{part}": f"g_{part}_proj.weight" for part in "ab"},
    "ssm_conv1d_q": "conv1d.weight",
    "ssm_dt.bias": "forget_gate.dt_bias",
    "ssm_a": "forget_gate.A_log",
    "ssm_beta": "b_proj.weight",
    "ssm_norm": "o_norm.weight",
    "attn_output": "o_proj.weight",
    "attn_q_a_norm": "q_a_layernorm.weight",
    "attn_kv_a_mqa": "kv_a_proj_with_mqa.weight",
    "attn_kv_a_norm": "kv_a_layernorm.weight",
    "attn_k_b": "kv_b_proj.weight",
    "indexer.attn_q_b": "indexer.wq_b.weight",
    "indexer.attn_k": "indexer.wk.weight",
    "indexer.proj": "indexer.weights_proj.weight",
    "indexer.k_norm": "indexer.k_norm.weight",
    "indexer.k_norm.bias": "indexer.k_norm.bias",
    **{f"indexer_compressor_{p}": f"indexer.index_kpool_compress_{p}" for p in ("gate", "ape")},
}
LAYER_NAMES = {
    **V4_NAMES,
    **{f"ffn_{part}": f"mlp.{part}_proj.weight" for part in ("gate", "up", "down")},
    **{ours: f"self_attn.{theirs}" for ours, theirs in MIXER_NAMES.items()},
}
JOINED = ("ffn_up_exps", "ssm_conv1d_k", "ssm_conv1d_v", "attn_v_b")
SIGHT = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}


def _config(shape: Shape) -> Any:
    blocks = range(len(shape.attends))
    text = {
        "vocab_size": shape.vocabulary,
        "pad_token_id": None,
        "hidden_size": shape.width,
        "intermediate_size": shape.dense_width,
        "moe_intermediate_size": shape.expert_width,
        "num_hidden_layers": len(blocks),
        "layer_types": ["full_attention" if a else "linear_attention" for a in shape.attends],
        "mlp_layer_types": ["dense" if b < shape.dense_blocks else "sparse" for b in blocks],
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.heads,
        "n_routed_experts": shape.experts,
        "num_experts_per_tok": shape.top_k,
        "kv_lora_rank": shape.head_size,
        "q_lora_rank": shape.latent,
        "qk_nope_head_dim": shape.key_size,
        "v_head_dim": shape.value_size,
        "index_topk": shape.index_top_k,
        "index_head_dim": shape.index_size,
        "index_n_heads": shape.index_heads,
        "index_kpool": shape.pool,
        "linear_head_dim": shape.linear_size,
        "linear_num_heads": shape.heads,
        "swiglu_limit": shape.limit,
        "hc_mult": shape.streams,
    }
    sight = SIGHT | {"out_hidden_size": shape.width, "projection_intermediate_size": 16}
    eager: dict[str, Any] = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return Glm5NextConfig(text_config=text, vision_config=sight, **eager)


def _joined(part: str, block: dict[str, torch.Tensor]) -> torch.Tensor:
    if part == "ffn_gate_exps":
        return torch.cat([block[part], block["ffn_up_exps"]], dim=1)
    if part == "ssm_conv1d_q":
        return torch.cat([block[f"ssm_conv1d_{letter}"] for letter in "qkv"])
    if part == "attn_k_b":
        return torch.cat([block[part].transpose(1, 2), block["attn_v_b"]], dim=1).flatten(0, 1)
    return torch.log(-block[part]) if part == "ssm_a" else block[part]


def glm5_reference(shape: Shape, tensors: dict[str, Tensor]) -> Any:
    values = {name.removesuffix(".weight"): torch.tensor(t.values()) for name, t in tensors.items()}
    model: Any = Glm5NextForConditionalGeneration(_config(shape)).eval()
    state = {name: value for name, value in model.state_dict().items() if ".visual." in name}
    state |= {theirs: values[ours] for ours, theirs in NAMES.items()}
    for index in range(len(shape.attends)):
        prefix = f"blk.{index}."
        block = {n.removeprefix(prefix): v for n, v in values.items() if n.startswith(prefix)}
        for part in block.keys() - JOINED:
            state[f"{TEXT}.layers.{index}.{LAYER_NAMES[part]}"] = _joined(part, block)
    model.load_state_dict(state)
    return model


def glm5_logits(model: Any, tokens: Sequence[int]) -> NDArray[np.float32]:
    with torch.no_grad():
        return np.array(model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy())
