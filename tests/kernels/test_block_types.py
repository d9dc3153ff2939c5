"""Our table of types and our dequantisation, against the `gguf` package."""

import ctypes
import os
import subprocess

import gguf
import numpy as np
import pytest
from support.blocks import ALL_TYPES
from support.newer_types import NewerType, dequantise
from support.program import ROOT

Dequantise = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class TypeInfo(ctypes.Structure):
    """The first fields of `struct type_info`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("block_values", ctypes.c_uint32),
        ("block_bytes", ctypes.c_uint32),
        ("dequantise", Dequantise),
    )


@pytest.fixture(scope="module")
def type_info(tmp_path_factory):
    """Built here, since Python cannot load a library from a sanitizer build."""
    library = tmp_path_factory.mktemp("types") / "types.so"
    flags = ["-shared", "-fPIC", "-ffp-contract=off", f"-I{ROOT}", "-o", library]
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, *flags, ROOT / "kernels/formats/type_table.c", "-lm"], check=True)
    function = ctypes.CDLL(library).type_info
    function.restype = ctypes.POINTER(TypeInfo)
    return function


def our_id(kind):
    return 63 if kind == NewerType.MXFP8 else kind


def test_every_gguf_type_is_named_and_measured(type_info):
    known = {number: info.contents for number in range(300) if (info := type_info(number))}
    ours = {n: (i.name.decode(), i.block_values, i.block_bytes) for n, i in known.items()}
    sizes = gguf.GGML_QUANT_SIZES.items()
    assert ours == {our_id(kind): (kind.name, *size) for kind, size in sizes}
    assert {number for number, info in known.items() if info.dequantise} == {
        *map(our_id, ALL_TYPES)
    }


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.name)
def test_any_bytes_dequantise_to_exactly_the_same_values(type_info, kind):
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, 2**20 // block_values * block_bytes, "u1")
    with np.errstate(all="ignore"):
        expected = dequantise(blocks, kind)
    assert np.isfinite(expected).mean() > 0.9
    actual = np.full_like(expected, np.nan)
    type_info(our_id(kind)).contents.dequantise(blocks.ctypes.data, actual.ctypes.data, actual.size)
    np.testing.assert_array_equal(actual, expected)
