/* Q2_0: 64 codes of 2 bits, which stand for -1 to 2, and a scale. */
#pragma once

#include "kernels/formats/palette.h"

struct block_q2_0 {
    uint16_t scale;
    uint8_t codes[2][8]; /* for each unit; four in a byte, the first lowest */
};

/* Takes a byte's four codes to the low ends of four bytes. */
PORTABLE uint32_t q2_0_spread(uint32_t byte) {
    uint32_t pairs = byte | byte << 12;
    return (pairs | pairs << 6) & 0x03030303;
}

PORTABLE struct palette_unit q2_0_palette(const struct block_q2_0 *block, uint32_t u) {
    struct palette_unit unit = new_palette_unit(block->scale, 1, 1, 1);
    unit.levels[0] = four_levels(-1, 0, 1, 2);
    uint32_t front = word_at(block->codes[u]), back = word_at(block->codes[u] + 4);
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t eight = word_field(e < 2 ? front : back, e % 2, 16);
        unit.picks[e] = q2_0_spread(eight & 255) | q2_0_spread(eight >> 8) << 4;
    }
    return unit;
}
