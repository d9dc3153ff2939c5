/* MXFP4: 32 E2M1 floats and a power of two, from the OCP Microscaling specification. */
#pragma once

#include "kernels/formats/unit.h"

struct block_mxfp4 {
    uint8_t exponent;
    uint8_t codes[16]; /* values 0..15 in the low nibbles, 16..31 in the high */
};

/* Twice the value of an E2M1 code, which makes it whole. */
PORTABLE int mxfp4_doubled(int code) {
    int magnitude = (int)(0xc8643210u >> 4 * (code & 7) & 15);
    return code & 8 ? -magnitude : magnitude;
}

/* 2^(exponent - 128), of which the lowest two are denormal. */
PORTABLE float mxfp4_scale(uint32_t exponent) {
    return float_from_bits(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
}

PORTABLE void mxfp4_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_mxfp4 *block = (const struct block_mxfp4 *)blocks + index;
    unit->d = mxfp4_scale(block->exponent);
    for (uint32_t i = 0; i < UNIT_VALUES; i++)
        unit->w[i] = (int16_t)mxfp4_doubled(bit_field(block->codes[i % 16], i / 16, 4));
}
