/* IQ4_XS: 256 codes of IQ4_NL, with a 6-bit scale, centred on 32, for every 32. */
#pragma once

#include "kernels/formats/iq4_nl.h"

struct block_iq4_xs {
    uint16_t scale;
    uint16_t sub_high;  /* 2 bits for each unit */
    uint8_t sub_low[4]; /* and 4 */
    uint8_t codes[SUPER_UNITS][16];
};

PORTABLE struct palette_unit iq4_xs_palette(const struct block_iq4_xs *block, uint32_t u) {
    uint32_t sub = word_field(word_at(block->sub_low), u, 4) | word_field(block->sub_high, u, 2)
                                                                   << 4;
    struct palette_unit unit = iq4_nibbles(block->scale, (int)sub - 32, block->codes[u]);
    return unit;
}
