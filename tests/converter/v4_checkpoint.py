"""A small random V4 under the names of DeepSeek's own checkpoint, with its experts in FP4."""

import json

import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file
from support.bare_checkpoint import tokenizer_files
from support.deepseek4_model import Shape, Types, v4_tensors
from support.vocabulary import END_OF_TEXT, IM_END

SHAPE = Shape(ratios=(0, 4, 128), hashed_layers=1, experts=4, top_k=2, window=16, index_top_k=4)
PARTS = {"gate": "w1", "down": "w2", "up": "w3"}
COMPRESSOR = {"kv": "wkv.weight", "gate": "wgate.weight", "ape": "ape", "norm": "norm.weight"}
CONNECTION = ("fn", "base", "scale")
NAMES = {
    "token_embd": "embed.weight",
    "output_norm": "norm.weight",
    "output": "head.weight",
    **{f"output_hc_{part}": f"hc_head_{part}" for part in CONNECTION},
    **{f"hc_{at}_{part}": f"hc_{at}_{part}" for at in ("attn", "ffn") for part in CONNECTION},
    **{name: f"{name}.weight" for name in ("attn_norm", "ffn_norm")},
    **{f"attn_{part}": f"attn.w{part}.weight" for part in ("q_a", "q_b", "kv")},
    **{f"attn_output_{part}": f"attn.wo_{part}.weight" for part in "ab"},
    "attn_q_a_norm": "attn.q_norm.weight",
    "attn_kv_a_norm": "attn.kv_norm.weight",
    "attn_sinks": "attn.attn_sink",
    **{f"attn_compressor_{k}": f"attn.compressor.{v}" for k, v in COMPRESSOR.items()},
    **{f"indexer_compressor_{k}": f"attn.indexer.compressor.{v}" for k, v in COMPRESSOR.items()},
    "indexer.attn_q_b": "attn.indexer.wq_b.weight",
    "indexer.proj": "attn.indexer.weights_proj.weight",
    "ffn_gate_inp": "ffn.gate.weight",
    "ffn_gate_tid2eid": "ffn.gate.tid2eid",
    "exp_probs_b.bias": "ffn.gate.bias",
    **{f"ffn_{k}_shexp": f"ffn.shared_experts.{v}.weight" for k, v in PARTS.items()},
}
CONFIG = {
    "architectures": ["DeepseekV4ForCausalLM"],
    "model_type": "deepseek_v4",
    "vocab_size": SHAPE.vocabulary,
    "hidden_size": SHAPE.width,
    "num_hidden_layers": len(SHAPE.ratios),
    "compress_ratios": [*SHAPE.ratios, 0],
    "num_hash_layers": SHAPE.hashed_layers,
    "num_nextn_predict_layers": 1,
    "hc_mult": SHAPE.streams,
    "hc_sinkhorn_iters": 20,
    "hc_eps": 1e-6,
    "rms_norm_eps": 1e-6,
    "num_attention_heads": SHAPE.heads,
    "num_key_value_heads": 1,
    "head_dim": SHAPE.head_size,
    "qk_rope_head_dim": SHAPE.rotary,
    "q_lora_rank": SHAPE.latent,
    "o_groups": SHAPE.groups,
    "o_lora_rank": SHAPE.group_size,
    "sliding_window": SHAPE.window,
    "index_n_heads": SHAPE.index_heads,
    "index_head_dim": SHAPE.index_size,
    "index_topk": SHAPE.index_top_k,
    "n_routed_experts": SHAPE.experts,
    "n_shared_experts": 1,
    "num_experts_per_tok": SHAPE.top_k,
    "moe_intermediate_size": SHAPE.expert_width,
    "scoring_func": "sqrtsoftplus",
    "routed_scaling_factor": 1.5,
    "norm_topk_prob": True,
    "swiglu_limit": SHAPE.limit,
    "max_position_embeddings": 1048576,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {
        "type": "yarn",
        "factor": SHAPE.yarn_factor,
        "original_max_position_embeddings": 65536,
        "beta_fast": 32,
        "beta_slow": 1,
    },
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": IM_END,
}
TENSORS = v4_tensors(SHAPE, Types(experts=((Type.MXFP4, Type.MXFP4),)))


def fp4_experts(prefix, part, tensor):
    """GGUF pairs a value with the one 16 on, and the checkpoint with its neighbour."""
    for expert, data in enumerate(tensor.data):
        blocks = data.reshape(len(data), -1, 17)
        codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1)
        stem = f"{prefix}ffn.experts.{expert}.{part}"
        yield f"{stem}.weight", (codes[..., ::2] | codes[..., 1::2] << 4).reshape(len(data), -1)
        yield f"{stem}.scale", blocks[..., 0].copy()


def write_v4_checkpoint(folder, vision=False):
    stored = {}
    for name, tensor in TENSORS.items():
        name, prefix = name.removesuffix(".weight"), ""
        if name.startswith("blk."):
            _, layer, name = name.split(".", 2)
            prefix = f"layers.{layer}."
        if name.endswith("_exps"):
            stored |= fp4_experts(prefix, PARTS[name.split("_")[1]], tensor)
        else:
            stored[prefix + NAMES[name]] = tensor.values()
        if vision and name == "ffn_gate_inp":
            biases = np.arange(SHAPE.experts, dtype=np.float32)
            stored |= {f"{prefix}ffn.gate.bias": biases, f"{prefix}ffn.gate.bias_vl": biases}
    save_file(stored, folder / "model.safetensors")
    for name, text in (tokenizer_files() | {"config.json": json.dumps(CONFIG)}).items():
        (folder / name).write_text(text)
    return folder
