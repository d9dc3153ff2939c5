/* The 16-bit float formats. */
#pragma once

#include "kernels/arithmetic.h"

PORTABLE float float_from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fff;
    uint32_t rebias = magnitude < 0x7c00 ? 127 - 15 : 255 - 31;
    uint32_t normal = (magnitude << 13) + (rebias << 23);
    uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24f);
    /* A mask, where a branch would keep a loop from being vectorised. */
    uint32_t is_small = -(uint32_t)(magnitude < 0x0400);
    return float_from_bits(sign | (subnormal & is_small) | (normal & ~is_small));
}

/* A NaN stays one, so that damaged weights are still noticed. */
PORTABLE float within_half_range(float value) {
    return fabsf(value) > 65504.0f ? copysignf(65504.0f, value) : value;
}

/* Rounds to nearest even. */
PORTABLE uint16_t half_from_float(float value) {
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (!(magnitude < 65520.0f)) return (uint16_t)(sign | (magnitude > 0 ? 0x7c00 : 0x7e00));
    if (magnitude < 0x1p-14f) return (uint16_t)(sign | (uint32_t)rintf(magnitude * 0x1p24f));
    uint32_t bits = float_bits(magnitude) - ((127u - 15) << 23);
    return (uint16_t)(sign | (bits + 0x0fff + (bits >> 13 & 1)) >> 13);
}

PORTABLE float float_from_bf16(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}
