"""Memory in and out through DLPack's capsules."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

DEVICE_TYPES = {"cpu": 1, "cuda": 2, "hip": 10}  # kDLCPU, kDLCUDA, kDLROCM


class Exporter(Protocol):
    def __dlpack__(self) -> Any: ...


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> DLTensor:
    return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def device_of(name: str) -> tuple[int, int]:
    kind, _, index = name.partition(":")
    return DEVICE_TYPES[kind], int(index or 0)


def export(address: int, shape: tuple[int, int], device: tuple[int, int], owner: object) -> Any:
    """A capsule of a matrix of bytes, whose consumer keeps `owner` alive.

    NumPy makes it, without reading the memory, and only the device is changed. A deleter written
    with ctypes would fail if it ran while an exception was in flight, or at exit.
    """
    interface = {"version": 3, "typestr": "|u1", "shape": shape, "data": (address, False)}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    return capsule


def extent(capsule: object, device: tuple[int, int]) -> tuple[int, int]:
    """The address and size of a vector on this device."""
    tensor = tensor_in(capsule)
    if (tensor.device_type, tensor.device_id) != device:
        raise ValueError("vram must be on the pager's device")
    if tensor.ndim != 1 or not tensor.shape[0] or (tensor.strides and tensor.strides[0] != 1):
        raise ValueError("vram must be contiguous, of one dimension, and not empty")
    return tensor.data + tensor.byte_offset, tensor.shape[0] * tensor.bits * tensor.lanes // 8
