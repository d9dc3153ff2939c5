"""Random or exact bytes of each tensor type."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planted.tensor_types import BF16, F16, F32, I32, MXFP4, Q8_0, Type

Bytes = NDArray[np.uint8]
POOL_BYTES = 16 << 20


def encode(values: NDArray[Any], kind: Type) -> Bytes:
    if kind == Q8_0:
        blocks = values.reshape(-1, 32)
        scales = (np.abs(blocks).max(1, keepdims=True) / 127).astype(np.float16)
        codes = np.rint(blocks / np.where(scales, scales, 1)).clip(-127, 127).astype(np.int8)
        return np.hstack([scales.view(np.uint8), codes.view(np.uint8)]).ravel()
    if kind == BF16:
        upper_halves = np.ascontiguousarray(values, "<f4").view("<u2")[..., 1::2]
        return np.ascontiguousarray(upper_halves).view(np.uint8).ravel()
    plain = {F32: "<f4", F16: "<f2", I32: "<i4"}[kind]
    return np.ascontiguousarray(values, plain).view(np.uint8).ravel()


@cache
def noise_pool(kind: Type, fan_in: int) -> Bytes:
    """Random blocks whose values have an RMS near 1 / sqrt(fan_in)."""
    rng = np.random.default_rng([kind.id, fan_in])
    count, scale = POOL_BYTES // kind.block_bytes, fan_in**-0.5 / kind.code_rms
    if kind.block_values == 1:
        return encode(rng.standard_normal(count, np.float32) * scale, kind)
    blocks = rng.integers(0, 256, (count, kind.block_bytes), np.uint8)
    if kind == MXFP4:
        blocks[:, 0] = 127 + round(math.log2(scale))
    else:
        fields = encode(
            np.array([scale, scale * kind.mean_code][: 2 if kind.mean_code else 1]), F16
        )
        blocks[:, kind.scale_at : kind.scale_at + len(fields)] = fields
    return blocks.ravel()
