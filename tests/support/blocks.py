"""Random weights of every supported type, without a quantiser: any bytes make valid codes."""

import math

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from support.gguf_files import Tensor
from support.newer_types import NewerType, dequantise, e4m3

FLOAT_TYPES = (Type.F32, Type.F16, Type.BF16)
# Where a block keeps its half-precision scale.
SCALE_AT = {
    Type.Q4_0: 0,
    Type.Q5_0: 0,
    Type.Q8_0: 0,
    Type.Q2_K: 80,
    Type.Q3_K: 108,
    Type.Q4_K: 0,
    Type.Q5_K: 0,
    Type.Q6_K: 208,
    Type.IQ2_XXS: 0,
    Type.Q4_1: 0,
    Type.Q5_1: 0,
    Type.IQ1_S: 0,
    Type.IQ2_XS: 0,
    Type.IQ2_S: 0,
    Type.IQ3_XXS: 0,
    Type.IQ3_S: 0,
    Type.IQ4_NL: 0,
    Type.IQ4_XS: 0,
    NewerType.Q2_0: 0,
}
# These follow the scale with a minimum, which centres the values when it is this many scales.
MEAN_CODE = {Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5, Type.Q4_1: -7.5, Type.Q5_1: -15.5}
ALL_TYPES = (*FLOAT_TYPES, *SCALE_AT, Type.MXFP4, Type.IQ1_M, NewerType.F8_E4M3, NewerType.MXFP8)


def random_tensor(
    rng: np.random.Generator, shape: tuple[int, ...], kind: Type, rms: float | None = None
) -> Tensor:
    """Values centred on zero. By default their RMS is such that a product keeps its input's."""
    rms = rms or shape[-1] ** -0.5
    if kind in FLOAT_TYPES:
        return Tensor.of(rng.standard_normal(shape, np.float32) * rms, kind)
    if kind == NewerType.F8_E4M3:
        sizes = np.abs(rng.standard_normal(shape)) * rms
        codes = np.searchsorted(e4m3(np.arange(127)), sizes) | rng.integers(0, 2, shape) << 7
        return Tensor(kind, codes.astype(np.uint8))
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    assert shape[-1] % block_values == 0, f"a row of {shape[-1]} is not whole {kind.name} blocks"
    blocks = rng.integers(0, 256, (math.prod(shape) // block_values, block_bytes), np.uint8)
    if kind == Type.Q8_0:
        blocks[blocks == 0x80] = 0  # quantisers never write -128
    if kind == NewerType.MXFP8:
        blocks &= 0xBF  # no NaN
    if kind == NewerType.Q2_0:  # these odds centre -1, 0, 1 and 2
        codes = rng.choice(4, (len(blocks), 16, 4), p=[0.4, 0.3, 0.2, 0.1])
        blocks[:, 2:] = (codes << np.arange(0, 8, 2)).sum(-1)

    def set_scales(scales: np.ndarray) -> None:
        if kind in (Type.MXFP4, NewerType.MXFP8):
            blocks[:, 0] = 127 + np.rint(np.log2(scales))
            return
        if kind == Type.IQ1_M:  # in the top nibbles of the last four 16-bit words
            nibbles = scales.astype(np.float16).view(np.uint16)[:, None] >> [0, 4, 8, 12] & 15
            blocks[:, -7::2] = blocks[:, -7::2] & 15 | nibbles << 4
            return
        fields = [scales, scales * MEAN_CODE[kind]] if kind in MEAN_CODE else [scales]
        halves = np.stack(fields, axis=1).astype(np.float16).view(np.uint8)
        blocks[:, SCALE_AT[kind] : SCALE_AT[kind] + halves.shape[1]] = halves

    scales = rng.uniform(0.5, 1.5, len(blocks))
    set_scales(scales)
    set_scales(scales * rms / np.sqrt(np.mean(dequantise(blocks[:256], kind) ** 2)))
    return Tensor(kind, blocks.reshape(*shape[:-1], -1))
