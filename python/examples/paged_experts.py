"""Replaces the expert weights of a transformers Qwen3-MoE with paged ones, read in place from its
safetensors files, and checks that every layer's output stays the same, bit for bit."""

import argparse
import copy
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import linear
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

import ds4pager

TIERS = ("vram_hits", "ram_hits", "disk_reads")


class PagedExperts(torch.nn.Module):
    def __init__(self, pager: ds4pager.Pager, layer: int, resident: Any) -> None:
        super().__init__()
        self.pager, self.layer, self.activation = pager, layer, resident.act_fn
        # Shaped like the resident weights, but indexed by slot.
        self.gate_up, self.down = (
            torch.from_dlpack(pager.bank(layer, bank)).view(like.dtype).view(-1, *like.shape[1:])
            for bank, like in enumerate((resident.gate_up_proj, resident.down_proj))
        )

    def forward(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
        uses = {id: torch.where(id == ids.T) for id in sorted(set(ids.flatten().tolist()))}
        wanted, limit, outputs = list(uses), self.pager.lease_limit(self.layer), {}
        for start in range(0, len(wanted), limit):
            some = wanted[start : start + limit]
            with self.pager.acquire(self.layer, some, stream=stream, prefill=len(x) > 1) as lease:
                for expert in lease:
                    ranks, tokens = uses[expert.id]
                    gate, up = linear(x[tokens], self.gate_up[expert.slot]).chunk(2, dim=-1)
                    y = linear(self.activation(gate) * up, self.down[expert.slot])
                    outputs[expert.id] = y * weights[tokens, ranks, None]
        # Add in the order of ids. That of slots, or of arrival, would round differently.
        total = torch.zeros_like(x)
        for id, (_, tokens) in uses.items():
            total.index_add_(0, tokens, outputs[id].to(x.dtype))
        return total


def page_experts(model: Any, checkpoint: Path, **options: Any) -> ds4pager.Pager:
    """The model must be in the checkpoint's own type. `options` are those of the pager."""
    stored = ds4pager.read_safetensors(*checkpoint.glob("*.safetensors"))
    blocks = {name: block for name, block in model.named_modules() if hasattr(block, "experts")}
    experts = [
        [
            [
                stored[f"{name}.experts.{id}.{part}_proj.weight"].range
                for part in ("gate", "up", "down")
            ]
            for id in range(block.experts.num_experts)
        ]
        for name, block in blocks.items()
    ]
    top_k = model.config.num_experts_per_tok
    pager = ds4pager.Pager(experts, top_k=top_k, bank_of_part=(0, 0, 1), **options)
    for layer, block in enumerate(blocks.values()):
        block.experts = PagedExperts(pager, layer, block.experts)
    return pager


def make_model(checkpoint: Path, device: torch.device) -> Any:
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=64,
        hidden_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        moe_intermediate_size=128,
        num_experts=16,
        num_experts_per_tok=4,
        experts_implementation="eager",
    )
    model: Any = Qwen3MoeForCausalLM(config)
    model.to(torch.bfloat16).eval().save_pretrained(checkpoint)
    return model.to(device)


def count_differences(resident: Any, paged: Any) -> int:
    """Over decode steps, and prompts that need more experts than there are slots."""
    differences = 0
    for tokens in (1, 1, 1, 1, 1, 1, 3, 40) * 3:
        for theirs, ours in zip(resident.model.layers, paged.model.layers, strict=True):
            x = torch.randn(1, tokens, resident.config.hidden_size).to(
                resident.device, resident.dtype
            )
            differences += int(
                (theirs.mlp(x).view(torch.int16) != ours.mlp(x).view(torch.int16)).sum()
            )
    return differences


@torch.inference_mode()
def check(resident: Any, checkpoint: Path, **options: Any) -> bool:
    paged = copy.deepcopy(resident)
    with page_experts(paged, checkpoint, vram_slots=10, ram_slots=12, **options) as pager:
        differences = count_differences(resident, paged)
        report = pager.report()
    found = ", ".join(f"{report['decode'][key]} {key}" for key in TIERS)
    print(f"{pager.device}: {differences} values differ, {report['leases']} leases held; {found}")
    return not differences and not report["leases"]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, hip:N or cuda:N")
    name = parser.parse_args(arguments).device
    device = torch.device(name.replace("hip", "cuda"))  # PyTorch's name for both
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder), device)
        in_pagers_vram = check(model, Path(folder), device=name)
        # Again, in PyTorch's own memory, and on a GPU with a stream other than the default.
        vram = torch.empty(2 << 20, dtype=torch.uint8, device=device)
        if vram.is_cuda:
            torch.cuda.synchronize(device)
        with torch.cuda.stream(torch.cuda.Stream(device)) if vram.is_cuda else nullcontext():
            in_own_vram = check(model, Path(folder), device=name, vram=vram)
    return 0 if in_pagers_vram and in_own_vram else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
