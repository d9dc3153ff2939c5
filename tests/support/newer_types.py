"""Types that the `gguf` package on PyPI lacks. tests/converter/ checks them against llama.cpp's."""

from enum import IntEnum

import gguf
import numpy as np


class NewerType(IntEnum):
    Q2_0 = 42
    F8_E4M3 = 43
    MXFP8 = 67  # as Unsloth's first files numbered it


SIZES = {NewerType.Q2_0: (64, 18), NewerType.F8_E4M3: (1, 1), NewerType.MXFP8: (32, 33)}
gguf.GGML_QUANT_SIZES.update(SIZES)  # for its writer


def e4m3(codes):
    exponent, fraction = (codes >> 3 & 15).astype(int), (codes & 7) / 8
    size = np.where(exponent > 0, 1 + fraction, fraction) * 2.0 ** (np.maximum(exponent, 1) - 7)
    return np.where(codes & 127 == 127, np.nan, np.where(codes & 128, -size, size))


def dequantise(data, kind):
    """As gguf.dequantize, for these types too."""
    if kind not in SIZES:
        return gguf.dequantize(data, kind)
    blocks = np.ascontiguousarray(data).reshape(-1, SIZES[kind][1])
    if kind == NewerType.Q2_0:
        codes = (blocks[:, 2:, None] >> np.arange(0, 8, 2) & 3).reshape(-1, 64)
        values = blocks[:, :2].copy().view("<f2").astype(np.float32) * (codes - 1)
    elif kind == NewerType.MXFP8:
        scales = np.where(blocks[:, :1] == 255, np.inf, 2.0 ** (blocks[:, :1].astype(int) - 127))
        values = scales * e4m3(blocks[:, 1:])
    else:
        values = e4m3(blocks)
    return values.astype(np.float32).reshape(*data.shape[:-1], -1)
