"""A GGUF file's header, and where each tensor lies."""

import struct
from array import array
from collections import defaultdict
from ctypes import c_int32

from planted.shape import Keys, Tensor
from planted.tensor_types import Type

ALIGNMENT = 32


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def encode_value(value: object) -> tuple[int, bytes]:
    """A value's GGUF type and bytes. Integers are u32, but i32 in a list or as a c_int32, and u64
    in an array."""
    if isinstance(value, bool):
        return 7, bytes([value])
    if isinstance(value, int):
        return 4, struct.pack("<I", value)
    if isinstance(value, c_int32):
        return 5, struct.pack("<i", value.value)
    if isinstance(value, float):
        return 6, struct.pack("<f", value)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, array):
        return 9, struct.pack(f"<IQ{len(value)}Q", 10, len(value), *value)
    assert isinstance(value, (list, tuple))
    is_signed = isinstance(value, list) and isinstance(value[0], int)
    kind = 5 if is_signed else encode_value(value[0])[0]
    return 9, struct.pack("<IQ", kind, len(value)) + b"".join(encode_value(v)[1] for v in value)


def lay_out(table: list[Tensor], fold: int) -> tuple[dict[str, int], list[Tensor], int]:
    """Each tensor's offset, the tensors that own their bytes, and the size of the data.

    From layer `fold` on, expert tensors go round the earlier ones of their name and type. The first
    of a type owns its bytes wherever it is.
    """
    offsets: dict[str, int] = {}
    alike: dict[tuple[str, Type], list[int]] = defaultdict(list)
    reused: dict[tuple[str, Type], int] = defaultdict(int)
    owners, end = [], 0
    for tensor in table:
        if "_exps" in tensor.name:
            _, layer, rest = tensor.name.split(".", 2)
            key = rest, tensor.type
            if int(layer) >= fold and alike[key]:
                offsets[tensor.name] = alike[key][reused[key] % len(alike[key])]
                reused[key] += 1
                continue
            alike[key].append(end)
        offsets[tensor.name] = end
        owners.append(tensor)
        end += round_up(tensor.size, ALIGNMENT)
    return offsets, owners, end


def header(keys: Keys, table: list[Tensor], offsets: dict[str, int]) -> bytes:
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(table), len(keys))]
    for key, value in keys.items():
        kind, data = encode_value(value)
        parts += [encode_value(key)[1], struct.pack("<I", kind), data]
    for tensor in table:
        rank = len(tensor.dimensions)
        fields = (rank, *tensor.dimensions, tensor.type.id, offsets[tensor.name])
        parts += [encode_value(tensor.name)[1], struct.pack(f"<I{rank}QIQ", *fields)]
    data = b"".join(parts)
    return data.ljust(round_up(len(data), ALIGNMENT), b"\0")
