"""support/newer_types.py, which our kernels are held to, against llama.cpp's own gguf-py."""

import subprocess
import sys

import numpy as np
import pytest
from support.llama_cpp import llama_source
from support.newer_types import SIZES, NewerType, dequantise

EXPAND = """
import sys, gguf, numpy
kind = gguf.GGMLQuantizationType[sys.argv[1]]
assert kind == int(sys.argv[2])
sys.stdout.buffer.write(gguf.dequantize(numpy.frombuffer(sys.stdin.buffer.read(), "u1"), kind))
"""


@pytest.mark.parametrize("kind", [NewerType.Q2_0, NewerType.F8_E4M3], ids=lambda kind: kind.name)
def test_any_bytes_expand_to_the_same_values(kind):
    blocks = np.random.default_rng(0).integers(0, 256, 2**16 * SIZES[kind][1], "u1")
    command = [sys.executable, "-c", EXPAND, kind.name, str(int(kind))]
    output = subprocess.check_output(
        command, input=blocks.tobytes(), cwd=llama_source() / "gguf-py"
    )
    theirs = np.frombuffer(output, np.float32)
    with np.errstate(invalid="ignore"):
        ours = dequantise(blocks, kind)
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[np.isfinite(theirs)].all()
