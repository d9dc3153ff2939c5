/* Q4_K: 256 codes of 4 bits, with a 6-bit scale and minimum for every 32. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q4_k {
    uint16_t scale, minimum;
    uint8_t subs[3][4];
    uint8_t codes[4][32]; /* each row holds two units */
};

enum { SUB_SCALE, SUB_MINIMUM };

/* Rows 0 and 1 hold the scales and minimums of units 0..3. Units 4..7 take a nibble of row 2 and
 * the two bits that those leave spare. */
PORTABLE int q4_k_sub(const uint8_t subs[3][4], uint32_t u, uint32_t which) {
    if (u < 4) return subs[which][u] & 63;
    return bit_field(subs[2][u - 4], which, 4) | subs[which][u - 4] >> 6 << 4;
}

PORTABLE void q4_k_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q4_k *block = (const struct block_q4_k *)blocks + index / SUPER_UNITS;
    uint32_t u = index % SUPER_UNITS;
    unit->d = float_from_half(block->scale);
    unit->m = float_from_half(block->minimum);
    int scale = q4_k_sub(block->subs, u, SUB_SCALE);
    int minimum = q4_k_sub(block->subs, u, SUB_MINIMUM);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        unit->w[i] = (int16_t)(scale * bit_field(block->codes[u / 2][i], u % 2, 4));
        unit->b[i] = (int16_t)minimum;
    }
}
