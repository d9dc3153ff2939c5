"""Where a safetensors file keeps each tensor, which the safetensors package does not tell."""

import json
import os
from typing import NamedTuple

from ._pager import Range, StrPath

MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class StoredTensor(NamedTuple):
    range: Range
    dtype: str  # as the file spells it: "BF16"
    shape: tuple[int, ...]


def _read_header(path: StrPath) -> dict[str, StoredTensor]:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(8), "little")
        if length > min(MAX_HEADER_BYTES, size - 8):
            raise ValueError("its header does not fit")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        if not 0 <= begin <= end <= size - 8 - length:
            raise ValueError(f"{name!r} lies outside it")
        place = Range(path, 8 + length + begin, end - begin)
        tensors[name] = StoredTensor(place, entry["dtype"], tuple(entry["shape"]))
    return tensors


def read_safetensors(*paths: StrPath) -> dict[str, StoredTensor]:
    """The tensors of a file, or of a checkpoint's shards, by name. Reads only the headers."""
    tensors = {}
    for path in paths:
        try:
            tensors.update(_read_header(path))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{path} is not a whole safetensors file ({error}). Download it again."
            ) from None
    return tensors
