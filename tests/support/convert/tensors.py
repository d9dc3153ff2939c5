"""Works out each GGUF tensor from the checkpoint's, without reading any until asked."""

import re
from collections.abc import Iterator

import gguf
import numpy as np

from support.convert import Config, ConversionError
from support.convert.architectures import Architecture, expert_count, head_width
from support.convert.checkpoint import Tensor, Tensors, derive

ONE_EXPERT = re.compile(r"\.experts\.(\d+)\.")
GATE_AND_UP = re.compile(r"\.(block_sparse_moe\.input_linear\.weight|mlp\.experts\.gate_up_proj)$")


def stacked(experts: list[Tensor]) -> Tensor:
    shape = (len(experts), *experts[0].shape)
    return Tensor(shape, lambda: np.stack([expert.load() for expert in experts]))


def half(fused: Tensor, which: int) -> Tensor:
    experts, rows, columns = fused.shape
    shape = (experts, rows // 2, columns)
    return derive(fused, lambda values: np.split(values, 2, axis=1)[which], shape)


def interleaved(stored: Tensor, width: int) -> Tensor:
    """Within each head, row i of the second half moves to just after row i of the first."""
    rows = np.arange(stored.shape[0]).reshape(-1, 2, width // 2).transpose(0, 2, 1).ravel()
    return derive(stored, lambda values: values[rows])


def gguf_tensors(
    architecture: Architecture, config: Config, checkpoint: Tensors
) -> Iterator[tuple[str, Tensor]]:
    names = gguf.get_tensor_name_map(architecture.id, config["num_hidden_layers"])
    tensors = architecture.adapt(config, checkpoint)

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
                yield rename(merged), stacked([tensors[each] for each in every])
        elif GATE_AND_UP.search(name):
            for which, part in enumerate(("gate_proj", "up_proj")):
                merged = GATE_AND_UP.sub(f".mlp.experts.{part}.weight", name)
                yield rename(merged), half(stored, which)
        elif name.endswith(".experts.down_proj"):
            yield rename(f"{name}.weight"), stored
        elif architecture.interleaves_rotary and re.search(r"\.[qk]_proj\.", name):
            yield rename(name), interleaved(stored, head_width(config))
        else:
            yield rename(name), stored
