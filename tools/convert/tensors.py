"""Works out each GGUF tensor from the checkpoint's, without reading any until asked."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

from convert import ConversionError
from convert.architectures import Architecture, Config, expert_count, head_width
from convert.checkpoint import Stored

ONE_EXPERT = re.compile(r"\.experts\.(\d+)\.")
GATE_AND_UP = ".block_sparse_moe.input_linear.weight"  # Granite's


@dataclass(frozen=True)
class Recipe:
    name: str
    shape: tuple[int, ...]
    make: Callable[[], NDArray[np.float32]]


def stacked(name: str, experts: list[Stored]) -> Recipe:
    shape = (len(experts), *experts[0].shape)
    return Recipe(name, shape, lambda: np.stack([expert.load() for expert in experts]))


def half(name: str, fused: Stored, which: int) -> Recipe:
    experts, rows, columns = fused.shape
    shape = (experts, rows // 2, columns)
    return Recipe(name, shape, lambda: np.split(fused.load(), 2, axis=1)[which])


def interleaved(name: str, stored: Stored, width: int) -> Recipe:
    """Within each head, row i of the second half moves to just after row i of the first."""
    rows = np.arange(stored.shape[0]).reshape(-1, 2, width // 2).transpose(0, 2, 1).ravel()
    return Recipe(name, stored.shape, lambda: stored.load()[rows])


def recipes(
    architecture: Architecture, config: Config, tensors: dict[str, Stored]
) -> Iterator[Recipe]:
    names = gguf.get_tensor_name_map(architecture.id, config["num_hidden_layers"])

    def rename(name: str) -> str:
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if renamed is None:
            raise ConversionError(f"{name} is not a tensor of {architecture.name}")
        return str(renamed)

    for name, stored in tensors.items():
        if expert := ONE_EXPERT.search(name):
            if expert[1] == "0":
                every = (
                    ONE_EXPERT.sub(f".experts.{i}.", name) for i in range(expert_count(config))
                )
                merged = ONE_EXPERT.sub(".experts.", name)
                # The name map knows Mixtral's merged experts only by Mistral's own names.
                merged = re.sub(r"^model\.(.*)block_sparse_moe", r"\1feed_forward", merged)
                yield stacked(rename(merged), [tensors[each] for each in every])
        elif name.endswith(GATE_AND_UP):
            for which, part in enumerate(("gate_proj", "up_proj")):
                merged = name.replace(GATE_AND_UP, f".mlp.experts.{part}.weight")
                yield half(rename(merged), stored, which)
        elif architecture.interleaves_rotary and re.search(r"\.[qk]_proj\.", name):
            yield interleaved(rename(name), stored, head_width(config))
        else:
            yield Recipe(rename(name), stored.shape, stored.load)
