"""ds4pager/pager.h, as ctypes sees it."""

import ctypes
import enum
import functools
import os
import sys
from ctypes import POINTER, c_bool, c_char, c_char_p, c_double, c_int, c_size_t, c_void_p
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from numbers import Integral
from pathlib import Path
from typing import Any

SONAME = "libds4pager.so.0"
MAX_PARTS = 8
VRAM_ALIGNMENT = 256


class Status(enum.IntEnum):
    OK = 0
    INVALID = 1
    BAD_FILE = 2
    UNSUPPORTED = 3
    NO_MEMORY = 4
    IO = 5
    DEVICE = 6
    CANCELLED = 7
    FALLBACK = 8
    CONTEXT_FULL = 9


class Error(RuntimeError):
    """A failure in the library. `status` is a `Status`, or one that a later library has added."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


class Struct(ctypes.Structure):
    """Sets `size`, and refuses the numbers that ctypes would wrap around."""

    def __init__(self, **fields: Any) -> None:
        if hasattr(type(self), "size"):
            fields["size"] = ctypes.sizeof(self)
        super().__init__(**fields)
        for name, value in fields.items():
            if isinstance(value, Integral) and (getattr(self, name) or 0) != value:
                raise ValueError(f"{name} cannot be {value}")


class ds4p_error(Struct):
    _fields_ = (("status", c_int), ("message", c_char * 1020))


class ds4p_device_options(Struct):
    _fields_ = (("size", c_size_t), ("name", c_char_p), ("threads", u32))


class ds4p_device_info(Struct):
    _fields_ = (("id", c_char_p),)


class ds4p_range(Struct):
    _fields_ = (("file", u32), ("offset", u64), ("bytes", u64))


class ds4p_layout(Struct):
    _fields_ = (
        ("size", c_size_t),
        ("paths", POINTER(c_char_p)),
        ("file_count", u32),
        ("layers", u32),
        ("experts", u32),
        ("top_k", u32),
        ("parts", u32),
        ("ranges", POINTER(ds4p_range)),
        ("bank_of_part", POINTER(u32)),
        ("experts_of_layer", POINTER(u32)),
    )


class ds4p_pager_options(Struct):
    _fields_ = (
        ("size", c_size_t),
        ("vram_bytes", u64),
        ("ram_bytes", u64),
        ("vram_slots", u32),
        ("ram_slots", u32),
        ("policy", c_char_p),
        ("io", c_int),
        ("strict", c_bool),
        ("on_fallback", c_void_p),
        ("user", c_void_p),
        ("popularity", c_void_p),
        ("vram", c_void_p),
    )


class ds4p_bank(Struct):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("row_bytes", u64), ("slots", u32))


class ds4p_request(Struct):
    _fields_ = (
        ("size", c_size_t),
        ("layer", u32),
        ("ids", POINTER(u32)),
        ("count", u32),
        ("phase", c_int),
        ("on_host", c_void_p),
        ("is_guess", c_bool),
    )


class ds4p_expert(Struct):
    _fields_ = (
        ("index", u32),
        ("id", u32),
        ("slot", u32),
        ("tier", c_int),
        ("parts", c_void_p * MAX_PARTS),
    )


ExpertGroup = POINTER(POINTER(ds4p_expert))

# The result and the arguments of each function.
_PLAIN: dict[str, tuple[Any, ...]] = {
    "ds4p_version": (c_char_p,),
    "ds4p_free": (None, c_void_p),
    "ds4p_device_describe": (POINTER(ds4p_device_info), c_void_p),
    "ds4p_device_close": (None, c_void_p),
    "ds4p_pager_close": (None, c_void_p),
    "ds4p_pager_start_fill": (None, c_void_p),
    "ds4p_pager_lease_limit": (u32, c_void_p, u32),
}

# The arguments, less the final error, of each function that returns a status.
_FALLIBLE: dict[str, tuple[Any, ...]] = {
    "ds4p_device_open": (POINTER(ds4p_device_options), POINTER(c_void_p)),
    "ds4p_pager_open": (
        c_void_p,
        POINTER(ds4p_layout),
        POINTER(ds4p_pager_options),
        POINTER(c_void_p),
    ),
    "ds4p_pager_bank": (c_void_p, u32, u32, POINTER(ds4p_bank)),
    "ds4p_pager_wait_fill": (c_void_p, c_double, POINTER(u64), POINTER(u64)),
    "ds4p_pager_acquire": (c_void_p, POINTER(ds4p_request), POINTER(c_void_p)),
    "ds4p_pager_hint": (c_void_p, POINTER(ds4p_request)),
    "ds4p_pager_report": (c_void_p, POINTER(c_char_p)),
    "ds4p_lease_next": (c_void_p, c_void_p, POINTER(ExpertGroup), POINTER(u32)),
    "ds4p_lease_release": (c_void_p, c_void_p),
}


def _library_path() -> str:
    if chosen := os.environ.get("DS4P_LIBRARY"):
        return chosen
    in_environment = Path(sys.prefix, "lib", SONAME)
    return str(in_environment) if in_environment.exists() else SONAME


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(_library_path())
    except OSError as error:
        raise OSError(
            f"cannot load ds4-pager's library ({error}). Install ds4-pager, or set DS4P_LIBRARY to "
            f"the path of {SONAME}."
        ) from None
    fallible = {name: (c_int, *types, POINTER(ds4p_error)) for name, types in _FALLIBLE.items()}
    for name, (result, *arguments) in (_PLAIN | fallible).items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns a status. Other threads run meanwhile."""
    error = ds4p_error()
    if status := getattr(library(), name)(*arguments, error):
        known = {int(member): member for member in Status}
        raise Error(known.get(status, status), error.message.decode(errors="replace"))


def unsigned(value: int, name: str) -> int:
    if not 0 <= value < 1 << 32:
        raise ValueError(f"{name} cannot be {value}")
    return value


def library_version() -> str:
    return str(library().ds4p_version().decode())
