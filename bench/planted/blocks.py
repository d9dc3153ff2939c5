"""Tensor types, and random or exact bytes of each."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
POOL_BYTES = 16 << 20


@dataclass(frozen=True)
class Type:
    id: int
    block_values: int
    block_bytes: int
    # For random blocks: where the scale lies, the RMS when it is 1, and the ratio of minimum to
    # scale that centres the values, in types that have a minimum.
    scale_at: int = 0
    code_rms: float = 1
    mean_code: float = 0

    def size(self, values: int) -> int:
        return values // self.block_values * self.block_bytes


F32, F16, I32, BF16 = Type(0, 1, 4), Type(1, 1, 2), Type(26, 1, 4), Type(30, 1, 2)
Q8_0 = Type(8, 32, 34, code_rms=74)
Q2_K = Type(10, 256, 84, scale_at=80, code_rms=17, mean_code=1.5)
Q4_K = Type(12, 256, 144, code_rms=258, mean_code=7.5)
IQ2_XXS = Type(16, 256, 66, code_rms=46)
MXFP4 = Type(39, 32, 17, code_rms=2.93)


def encode(values: NDArray[Any], kind: Type) -> Bytes:
    if kind == Q8_0:
        blocks = values.reshape(-1, 32)
        scales = (np.abs(blocks).max(1, keepdims=True) / 127).astype(np.float16)
        codes = np.rint(blocks / scales).clip(-127, 127).astype(np.int8)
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
