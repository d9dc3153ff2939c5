/* IQ4_NL: 32 codes of 4 bits, which pick unevenly spaced levels, and a scale. */
#pragma once

#include "kernels/formats/palette.h"

struct block_iq4_nl {
    uint16_t scale;
    uint8_t codes[16]; /* values 0..15 in the low nibbles, 16..31 in the high */
};

PORTABLE struct palette_unit iq4_nibbles(uint16_t scale, int sub_scale, const uint8_t codes[16]) {
    struct palette_unit unit = new_palette_unit(scale, 1, sub_scale, sub_scale);
    unit.levels[0] = four_levels(-127, -104, -83, -65);
    unit.levels[1] = four_levels(-49, -35, -22, -10);
    unit.levels[2] = four_levels(1, 13, 25, 38);
    unit.levels[3] = four_levels(53, 69, 89, 113);
    set_nibble_picks(&unit, codes);
    return unit;
}

PORTABLE struct palette_unit iq4_nl_palette(const struct block_iq4_nl *block, uint32_t u) {
    (void)u;
    struct palette_unit unit = iq4_nibbles(block->scale, 1, block->codes);
    return unit;
}
