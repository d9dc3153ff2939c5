/* What the IQ types share: a codebook in __shared__ memory, and signs kept apart from it. */
#pragma once

#include "kernels/gpu/weights/unit.h"

/* A table holds a codebook in the order of its entries' low bytes as signed numbers. */
DEVICE uint32_t entry_in_word(uint32_t index) {
    return index ^ 128;
}

/* The entry whose low bits are byte `e` of `low`. One dot product takes that byte and makes an
 * address of it. */
DEVICE uint32_t look_up_entry(const uint32_t *table, uint32_t low, uint32_t e, uint32_t high = 0) {
    constexpr uint32_t WORD = sizeof(uint32_t);
    return *(const uint32_t *)((const uint8_t *)&table[128] +
                               dot4(low, WORD << 8 * e, (int32_t)(high * 256 * WORD)));
}

/* These two put each of eight signs in bit 2 of its nibble, in look_up_in_8()'s order, and leave
 * any value in the other bits. Four copies, seven bits apart, do that. */
constexpr uint32_t SIGN_COPIES = 0x00810204;

/* The eighth sign is the parity of the others. */
DEVICE uint32_t spread_seven_signs(uint32_t seven) {
    return seven * SIGN_COPIES + ((uint32_t)__popc(seven) << 30);
}

/* Only the first copy has the first sign, which in the others would overlap the last. */
DEVICE uint32_t spread_eight_signs(uint32_t eight) {
    return (eight & 0xfe) * (SIGN_COPIES - 4) + eight * 4;
}

/* Eight values of an IQ2 type. The entry's nibbles choose a magnitude, and a sign moves the choice
 * to the negated ones. */
DEVICE void set_iq2_codes(packed_unit &unit, uint32_t e, uint32_t picks, uint32_t spread_signs) {
    /* Nothing picks the fourth byte. Were it constant, nvcc would fetch the word for every use. */
    uint2 levels = make_uint2(0x002b1908 + (threadIdx.x << 24), 0x00d5e7f8);
    unit.set_eight(e, look_up_in_8(levels, picks | (spread_signs & 0x44444444)));
}
