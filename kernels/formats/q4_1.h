/* Q4_1: 32 codes of 4 bits, a scale, and a minimum that is added. */
#pragma once

#include "kernels/formats/palette.h"

struct block_q4_1 {
    uint16_t scale, minimum;
    uint8_t codes[16]; /* values 0..15 in the low nibbles, 16..31 in the high */
};

PORTABLE struct palette_unit q4_1_nibbles(uint16_t scale, uint16_t minimum,
                                          const uint8_t codes[16]) {
    struct palette_unit unit = new_palette_unit(scale, 1, 1, 1);
    unit.minimum = minimum;
    unit.b = -1;
    for (int i = 0; i < 4; i++)
        unit.levels[i] = four_levels(4 * i, 4 * i + 1, 4 * i + 2, 4 * i + 3);
    set_nibble_picks(&unit, codes);
    return unit;
}

PORTABLE struct palette_unit q4_1_palette(const struct block_q4_1 *block, uint32_t u) {
    (void)u;
    struct palette_unit unit = q4_1_nibbles(block->scale, block->minimum, block->codes);
    return unit;
}
