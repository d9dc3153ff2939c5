"""transformers' DeepseekV4ForCausalLM, loaded with the values of GGUF tensors."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DeepseekV4Config, DeepseekV4ForCausalLM
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as modeling

from support.deepseek4_model import Shape
from support.gguf_files import Tensor

COMPRESSOR = {
    "kv": "kv_proj.weight",
    "gate": "gate_proj.weight",
    "ape": "position_bias",
    "norm": "kv_norm.weight",
}
INDEXER = "self_attn.compressor.indexer"
CONNECTION = ("fn", "base", "scale")
NAMES = {
    "token_embd": "model.embed_tokens.weight",
    "output_norm": "model.norm.weight",
    "output": "lm_head.weight",
    **{f"output_hc_{part}": f"model.hc_head.hc_{part}" for part in CONNECTION},
}
LAYER_NAMES = {
    **{f"hc_{at}_{part}": f"{at}_hc.{part}" for at in ("attn", "ffn") for part in CONNECTION},
    "attn_norm": "input_layernorm.weight",
    "attn_q_a": "self_attn.q_a_proj.weight",
    "attn_q_a_norm": "self_attn.q_a_norm.weight",
    "attn_q_b": "self_attn.q_b_proj.weight",
    "attn_kv": "self_attn.kv_proj.weight",
    "attn_kv_a_norm": "self_attn.kv_norm.weight",
    "attn_sinks": "self_attn.sinks",
    "attn_output_a": "self_attn.o_a_proj.weight",
    "attn_output_b": "self_attn.o_b_proj.weight",
    **{f"attn_compressor_{k}": f"self_attn.compressor.{v}" for k, v in COMPRESSOR.items()},
    **{f"indexer_compressor_{k}": f"{INDEXER}.{v}" for k, v in COMPRESSOR.items()},
    "indexer.attn_q_b": f"{INDEXER}.q_b_proj.weight",
    "indexer.proj": f"{INDEXER}.scorer.weights_proj.weight",
    "ffn_norm": "post_attention_layernorm.weight",
    "ffn_gate_inp": "mlp.gate.weight",
    "ffn_gate_tid2eid": "mlp.gate.tid2eid",
    "exp_probs_b.bias": "mlp.gate.e_score_correction_bias",
    "ffn_gate_exps": "mlp.experts.gate_up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
    **{f"ffn_{p}_shexp": f"mlp.shared_experts.{p}_proj.weight" for p in ("gate", "up", "down")},
}

Rounding = Callable[[torch.Tensor], torch.Tensor]


def _config(shape: Shape) -> Any:
    settings: dict[str, Any] = {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "num_hidden_layers": len(shape.ratios),
        "compress_ratios": list(shape.ratios),
        "num_hash_layers": shape.hashed_layers,
        "hc_mult": shape.streams,
        "num_attention_heads": shape.heads,
        "head_dim": shape.head_size,
        "qk_rope_head_dim": shape.rotary,
        "q_lora_rank": shape.latent,
        "o_groups": shape.groups,
        "o_lora_rank": shape.group_size,
        "sliding_window": shape.window,
        "index_n_heads": shape.index_heads,
        "index_head_dim": shape.index_size,
        "index_topk": shape.index_top_k,
        "n_routed_experts": shape.experts,
        "num_experts_per_tok": shape.top_k,
        "moe_intermediate_size": shape.expert_width,
        "swiglu_limit": shape.limit,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": shape.yarn_factor,
            "original_max_position_embeddings": 65536,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
        },
        "attn_implementation": "eager",
        "experts_implementation": "eager",
    }
    return DeepseekV4Config(**settings)


def _state(tensors: dict[str, Tensor]) -> dict[str, torch.Tensor]:
    values = {name.removesuffix(".weight"): torch.tensor(t.values()) for name, t in tensors.items()}
    state = {theirs: values[ours] for ours, theirs in NAMES.items()}
    for name, value in values.items():
        if name in NAMES or name.endswith("ffn_up_exps"):
            continue
        _, layer, part = name.split(".", 2)
        if part == "ffn_gate_exps":
            value = torch.cat([value, values[f"blk.{layer}.ffn_up_exps"]], dim=1)
        state[f"model.layers.{layer}.{LAYER_NAMES[part]}"] = value
    return state


def _scales(groups: torch.Tensor, least_peak: float, limit: float) -> torch.Tensor:
    peaks = groups.abs().amax(-1, keepdim=True).double().clamp(min=least_peak)
    return torch.exp2(torch.ceil(torch.log2(peaks / limit))).float()


def round_fp8(rows: torch.Tensor, rotary: int) -> torch.Tensor:
    """E4M3 in groups of 64, and halves for the rotary part."""
    groups = rows[..., :-rotary].unflatten(-1, (-1, 64))
    scales = _scales(groups, 1e-4, 448)
    plain = (groups / scales).to(torch.float8_e4m3fn).float() * scales
    return torch.cat([plain.flatten(-2), rows[..., -rotary:].half().float()], dim=-1)


def round_fp4(rows: torch.Tensor) -> torch.Tensor:
    """E2M1 in groups of 32. The even codes are listed first, to win ties."""
    grid = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6])
    groups = rows.unflatten(-1, (-1, 32))
    scales = _scales(groups, 6 * 2.0**-126, 6)
    nearest = grid[((groups / scales).abs().unsqueeze(-1) - grid).abs().argmin(-1)]
    return (nearest.copysign(groups) * scales).flatten(-2)


def hadamard(rows: torch.Tensor) -> torch.Tensor:
    size = rows.shape[-1]
    signs = [[(-1.0) ** (a & b).bit_count() for b in range(size)] for a in range(size)]
    return (rows.double() @ torch.tensor(signs).double() / size**0.5).float()


class Reference:
    """transformers rounds nothing. Each of the model's roundings follows a rotation, so they are
    added there, to the tensors that came from certain modules."""

    def __init__(self, shape: Shape, tensors: dict[str, Tensor]) -> None:
        self.model: Any = DeepseekV4ForCausalLM(_config(shape)).eval()
        self.model.load_state_dict(_state(tensors))
        for layer in self.model.model.layers:
            layer.mlp.shared_experts.limit = shape.shared_limit
        self._sources: list[tuple[torch.Tensor, str]] = []
        for name, module in self.model.named_modules():
            if name.endswith(("indexer.kv_norm", "indexer.q_b_proj")):
                self._watch(module, "indexer")
            elif name.endswith("kv_norm"):
                self._watch(module, "keys")

    def _watch(self, module: torch.nn.Module, source: str) -> None:
        module.register_forward_hook(lambda _, __, out: self._sources.append((out, source)))

    def logits(
        self,
        tokens: Sequence[int],
        round_keys: Rounding | None = None,
        round_indexer: Rounding | None = None,
        rotate_back: bool = True,
    ) -> NDArray[np.float32]:
        rotate: Any = modeling.apply_rotary_pos_emb
        attend: Any = modeling.eager_attention_forward

        def watched_attention(*arguments: Any, **options: Any) -> Any:
            result = attend(*arguments, **options)
            self._sources.append((result[0], "attention"))
            return result

        def altered_rotation(x: torch.Tensor, *arguments: Any, **options: Any) -> Any:
            source = next((s for t, s in self._sources if t.data_ptr() == x.data_ptr()), "")
            if source == "attention" and not rotate_back:
                return x
            rounding = {"keys": round_keys, "indexer": round_indexer}.get(source)
            rotated = rotate(x, *arguments, **options)
            return rounding(rotated) if rounding else rotated

        self._sources.clear()
        with (
            mock.patch.object(modeling, "apply_rotary_pos_emb", altered_rotation),
            mock.patch.object(modeling, "eager_attention_forward", watched_attention),
            torch.no_grad(),
        ):
            return np.array(self.model(torch.tensor([tokens]), use_cache=False).logits[0].numpy())
