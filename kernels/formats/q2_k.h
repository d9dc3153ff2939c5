/* Q2_K: 256 codes of 2 bits, with a 4-bit scale and minimum for every 16. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q2_k {
    uint8_t subs[16];     /* the sub-scale in the low nibble, the sub-minimum in the high */
    uint8_t codes[2][32]; /* each row holds four units */
    uint16_t scale, minimum;
};

PORTABLE void q2_k_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q2_k *block = (const struct block_q2_k *)blocks + index / SUPER_UNITS;
    uint32_t u = index % SUPER_UNITS;
    unit->d = float_from_half(block->scale);
    unit->m = float_from_half(block->minimum);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        uint8_t sub = block->subs[2 * u + i / 16];
        unit->w[i] = (int16_t)((sub & 15) * bit_field(block->codes[u / 4][i], u % 4, 2));
        unit->b[i] = (int16_t)(sub >> 4);
    }
}
