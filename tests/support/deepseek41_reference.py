"""NVIDIA's DeepseekV41ForCausalLM, from nemo-automodel, loaded with the values of GGUF tensors."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.typing import NDArray

from support import deepseek41_model as v41
from support.gguf_files import Tensor
from support.program import CACHE

NAMES = {
    "token_embd": "model.embed_tokens.weight",
    "output_norm": "model.norm.weight",
    "output": "lm_head.weight",
}
CONNECTION = ("fn", "base", "scale")
LAYER_NAMES = {
    **{f"hc_{at}_{part}": f"{at}_hc.{part}" for at in ("attn", "ffn") for part in CONNECTION},
    **{name: f"{name}.weight" for name in ("attn_norm", "ffn_norm")},
    **{f"attn_{part}": f"attn.w{part}.weight" for part in ("q_a", "q_b", "kv")},
    **{f"attn_output_{part}": f"attn.wo_{part}.weight" for part in "ab"},
    "attn_q_a_norm": "attn.q_norm.weight",
    "attn_kv_a_norm": "attn.kv_norm.weight",
    "attn_sinks": "attn.sinks_param.weight",
    "attn_compressor_kv": "attn.compressor.wkv.weight",
    "attn_compressor_gate": "attn.compressor.wgate.weight",
    "attn_compressor_norm": "attn.compressor.norm.weight",
    "indexer.attn_q_b": "attn.indexer.wq_b.weight",
    "indexer.proj": "attn.indexer.weights_proj.weight",
    "indexer.attn_k": "attn.indexer.wk.weight",
    "indexer.k_norm": "attn.indexer.k_norm.weight",
    "engram_kv": "engram.wkv.weight",
    "engram_gate": "engram.q_weight",
    "ffn_gate_inp": "ffn.gate.weight",
    "exp_probs_b.bias": "ffn.gate.e_score_correction_bias",
    **{f"ffn_{p}_shexp": f"ffn.shared_experts.{p}_proj.weight" for p in ("gate", "up", "down")},
}
BACKEND = {"attn": "eager", "rms_norm": "torch_fp32"}
BACKEND |= dict.fromkeys(("linear", "experts", "dispatcher"), "torch")


def _state(shape: v41.Shape, tensors: dict[str, Tensor]) -> dict[str, torch.Tensor]:
    values = {name.removesuffix(".weight"): torch.tensor(t.values()) for name, t in tensors.items()}
    state = {theirs: values[ours] for ours, theirs in NAMES.items()}
    for layer in range(len(shape.ratios)):
        block = {n.split(".", 2)[2]: v for n, v in values.items() if n.startswith(f"blk.{layer}.")}
        gate, up, down = (block.pop(f"ffn_{part}_exps") for part in ("gate", "up", "down"))
        own = {LAYER_NAMES[name]: value for name, value in block.items()} | {
            "ffn.experts.gate_and_up_projs": torch.cat([gate, up], dim=1).transpose(1, 2),
            "ffn.experts.down_projs": down.transpose(1, 2),
            "ffn.gate.bias_vl": torch.zeros(shape.experts),
        }
        if layer in shape.engram_layers:
            tables = values["per_layer_token_embd"].split(v41.table_rows(shape))
            own["engram.embed.weight"] = tables[shape.engram_layers.index(layer)]
            own["engram.k_weight"] = torch.ones(shape.streams, shape.width)
        state |= {f"model.layers.{layer}.{name}": value for name, value in own.items()}
    return state


class Reference:
    """It derives the hash's primes and multipliers by itself."""

    def __init__(self, shape: v41.Shape, tensors: dict[str, Tensor]) -> None:
        if not (CACHE / "nemo/installed").exists():
            pytest.skip("nemo-automodel is not installed. `tests/run.sh` installs it")
        sys.path.append(str(CACHE / "nemo"))
        mapping = (tuple(v41.token_map(shape)), v41.MAPPED_TOKENS)
        floats = {"dtype": "float32"}
        with warnings.catch_warnings(action="ignore"):
            from nemo_automodel.components.models.common import BackendConfig
            from nemo_automodel.components.models.deepseek_v41 import attention, engram, model

            text, sight = v41.text_config(shape) | floats, {"num_hidden_layers": 0}
            config = model.DeepseekV41Config(text_config=text, vision_config=sight, **floats)
            with mock.patch.object(engram, "_compressed_token_map", return_value=mapping):
                self.model: Any = model.DeepseekV41ForCausalLM(
                    config, backend=BackendConfig(**BACKEND), tokenizer=object()
                ).eval()
        self.model.load_state_dict(_state(shape, tensors))
        self.attention = attention

    def logits(self, tokens: Sequence[int], rounds: bool = False) -> NDArray[np.float32]:
        unrounded = mock.patch.object(self.attention, "quantize_cache", lambda x, **_: x)
        # Its compiled activations would need a C++ compiler for each run.
        eager = torch.compiler.set_stance("force_eager")
        with nullcontext() if rounds else unrounded, eager, torch.no_grad():
            return np.array(self.model(torch.tensor([tokens])).logits[0].numpy())
