"""Reads a Hugging Face checkpoint. The safetensors package cannot give BF16 to numpy."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from support.convert import ConversionError

STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ConversionError(f"{path} is not JSON: {error}") from error


def locate(source: str) -> Path:
    """The folder itself, or a repository's folder in the hub's cache, downloaded if need be."""
    if Path(source).is_dir():
        return Path(source)
    if source.count("/") != 1 or source.startswith(("/", ".")):
        raise ConversionError(f"{source} is neither a folder nor a repository such as OWNER/NAME")
    from huggingface_hub import snapshot_download

    wanted = ["model*.safetensors", "*.json", "*.jinja", "tokenizer.model"]
    try:
        return Path(snapshot_download(source, allow_patterns=wanted))
    except Exception as error:  # the hub's errors have no common base
        reason = str(error).partition("\n")[0]
        raise ConversionError(f"cannot download {source}: {reason}") from error


@dataclass(frozen=True)
class Tensor:
    """Nothing is read until `load`, which gives floats, or the bytes of a quantised tensor."""

    shape: tuple[int, ...]
    load: Callable[[], NDArray[Any]]
    packed_as: GGMLQuantizationType | None = None  # if those are GGUF's blocks already


Tensors = dict[str, Tensor]


def derive(
    source: Tensor,
    change: Callable[[NDArray[Any]], NDArray[Any]],
    shape: tuple[int, ...] | None = None,
) -> Tensor:
    return Tensor(shape or source.shape, lambda: change(source.load()))


def read_values(path: Path, offset: int, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    raw = np.fromfile(path, STORAGE[dtype], math.prod(shape), offset=offset).reshape(shape)
    if dtype == "BF16":
        return (raw.astype(np.uint32) << 16).view(np.float32)
    return raw if dtype == "U8" else raw.astype(np.float32, copy=False)


def index_file(path: Path) -> Tensors:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(start - 8) if start <= size else b"")
        except ValueError as error:
            raise ConversionError(f"{path} has no safetensors header") from error
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        dtype, shape = entry["dtype"], tuple(entry["shape"])
        if dtype not in STORAGE or (dtype == "U8") != name.endswith(("_blocks", "_scales")):
            raise ConversionError(f"{name} is {dtype}; only F32, F16, BF16 and MXFP4 convert")
        if end > size:
            raise ConversionError(
                f"{path} is truncated: {name} ends at byte {end} but the file has {size}. "
                "Download it again."
            )
        tensors[name] = Tensor(shape, partial(read_values, path, begin, dtype, shape))
    return tensors


def index_tensors(folder: Path) -> Tensors:
    index = folder / "model.safetensors.index.json"
    names = (
        set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    )
    return {k: v for name in sorted(names) for k, v in index_file(folder / name).items()}
