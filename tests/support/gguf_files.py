"""GGUF files in memory, read and written by the `gguf` package, for tests to build and alter."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from support.newer_types import dequantise

SCALARS = {
    bool: gguf.GGUFValueType.BOOL,
    int: gguf.GGUFValueType.UINT32,
    float: gguf.GGUFValueType.FLOAT32,
    str: gguf.GGUFValueType.STRING,
}


@dataclass(frozen=True)
class Tensor:
    """`data` is bytes, shaped as in torch but for the last axis, which is a row's size."""

    type: Type
    data: NDArray[np.uint8]

    @staticmethod
    def of(values: NDArray[Any], kind: Type = Type.F32) -> "Tensor":
        """Takes I32, and the types that `gguf` can quantise to, which no K type is."""
        if kind == Type.I32:
            return Tensor(kind, np.ascontiguousarray(values, np.int32).view(np.uint8))
        stored = gguf.quantize(np.ascontiguousarray(values, np.float32), kind)
        return Tensor(kind, stored.view(np.uint8))

    def values(self) -> NDArray[Any]:
        if self.type == Type.I32:
            return self.data.view(np.int32)
        return np.array(dequantise(self.data, self.type), np.float32)


def write_gguf(
    path: Path,
    metadata: dict[str, Any],
    tensors: dict[str, Tensor],
    tensors_per_shard: int = 0,
    bare_first_shard: bool = False,
) -> Path:
    """Returns the path of the first shard. An int is a u32, or an i32 in a list."""
    architecture = metadata["general.architecture"]
    writer = gguf.GGUFWriter(
        path, architecture, split_max_tensors=tensors_per_shard, small_first_shard=bare_first_shard
    )
    for key, value in metadata.items():
        if isinstance(value, gguf.GGUFValue):
            writer.add_key_value(key, value.value, value.type, value.sub_type)
        elif isinstance(value, list):
            writer.add_array(key, value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, SCALARS[type(value)])
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(writer.format_shard_names(path)[0])


def read_gguf(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The metadata and tensors of one file, as `write_gguf` takes them."""
    reader = gguf.GGUFReader(path)
    metadata = {k: f.contents() for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    tensors = {
        t.name: Tensor(t.tensor_type, np.array(t.data).view(np.uint8)) for t in reader.tensors
    }
    return metadata, tensors


def share_bytes(path: Path, owners: dict[str, str]) -> None:
    """Points each tensor named by a key at the bytes of the tensor named by its value."""
    fields = {tensor.name: tensor.field for tensor in gguf.GGUFReader(path).tensors}
    with path.open("r+b") as file:
        for name, owner in owners.items():
            *before, _offset = fields[name].parts
            file.seek(fields[name].offset + sum(part.nbytes for part in before))
            file.write(struct.pack("<Q", int(fields[owner].parts[-1][0])))


def renumber_type(path: Path, tensors: dict[str, Tensor], kind: int, number: int) -> Path:
    """Gives the tensors of one type another id, as a fork of llama.cpp would have."""
    data = bytearray(path.read_bytes())
    for name in (name for name, tensor in tensors.items() if tensor.type == kind):
        label = struct.pack("<Q", len(name)) + name.encode()
        at = data.index(label) + len(label)
        struct.pack_into("<I", data, at + 4 + 8 * struct.unpack_from("<I", data, at)[0], number)
    path.write_bytes(data)
    return path
