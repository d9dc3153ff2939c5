/* Q5_0: 32 codes of 5 bits, centred on 16, and a scale. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q5_0 {
    uint16_t scale;
    uint8_t high[4]; /* bit i is the top bit of value i */
    uint8_t low[16]; /* values 0..15 in the low nibbles, 16..31 in the high */
};

PORTABLE void q5_0_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q5_0 *block = (const struct block_q5_0 *)blocks + index;
    unit->d = float_from_half(block->scale);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        int low = bit_field(block->low[i % 16], i / 16, 4);
        int high = bit_field(block->high[i / 8], i % 8, 1);
        unit->w[i] = (int16_t)((low | high << 4) - 16);
    }
}
