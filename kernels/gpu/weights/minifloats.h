/* Eight floats of a byte or a nibble each, expanded exactly by way of halves. */
#pragma once

#include "kernels/gpu/weights/floats.h"

DEVICE float2 floats_from_pair(uint32_t halves) {
    return make_float2(half_to_float((uint16_t)halves), half_to_float((uint16_t)(halves >> 16)));
}

DEVICE void expand_four_e4m3(uint32_t codes, float *values) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    for (uint32_t i = 0; i < 4; i += 2) {
        uint32_t halves;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)(codes >> 8 * i)));
        float2 pair = floats_from_pair(halves);
        values[i] = pair.x, values[i + 1] = pair.y;
    }
#else
    /* A half has one more bit of exponent, which only the NaN carries into, and 8 more of bias. */
    uint32_t magnitudes = codes & 0x7f7f7f7f;
    magnitudes |= (magnitudes + 0x01010101) & 0x80808080;
    uint32_t halves[] = {(magnitudes << 7 & 0x7f807f80) | (codes << 8 & 0x80008000),
                         (magnitudes >> 1 & 0x7f807f80) | (codes & 0x80008000)};
    for (uint32_t i = 0; i < 2; i++) {
        float2 pair = floats_from_pair(halves[i]);
        values[i] = pair.x * 256, values[i + 2] = pair.y * 256;
    }
#endif
}

DEVICE octet expand_e4m3(const words<2> &codes) {
    octet values;
    for (size_t i = 0; i < 2; i++) expand_four_e4m3(codes[i], values.at + 4 * i);
    return values;
}

DEVICE octet expand_e2m1(uint32_t codes) {
    /* The halves' high bytes. As in float_from_e2m1(), both zeros are positive. */
    uint2 highs = look_up_in_16(make_uint4(0x3e3c3800, 0x46444240, 0xbebcb800, 0xc6c4c2c0), codes);
    uint32_t halves[] = {highs.x << 8, highs.y << 8, highs.x, highs.y};
    octet values;
    for (uint32_t i = 0; i < 4; i++) {
        float2 pair = floats_from_pair(halves[i] & 0xff00ff00);
        values.at[i] = pair.x, values.at[i + 4] = pair.y;
    }
    return values;
}
