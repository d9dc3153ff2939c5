/* Q4_0: 32 codes of 4 bits, centred on 8, and a scale. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q4_0 {
    uint16_t scale;
    uint8_t codes[16]; /* values 0..15 in the low nibbles, 16..31 in the high */
};

PORTABLE void q4_0_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q4_0 *block = (const struct block_q4_0 *)blocks + index;
    unit->d = float_from_half(block->scale);
    for (uint32_t i = 0; i < UNIT_VALUES; i++)
        unit->w[i] = (int16_t)(bit_field(block->codes[i % 16], i / 16, 4) - 8);
}
