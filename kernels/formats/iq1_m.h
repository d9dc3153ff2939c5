/* IQ1_M: IQ1_S with a shift for every 8 values and a scale for every 16. */
#pragma once

#include "kernels/formats/iq1_s.h"

struct block_iq1_m {
    uint8_t low[SUPER_UNITS][4]; /* 8 bits of each entry */
    uint16_t high[SUPER_UNITS];  /* a nibble for each: 3 more, and the shift's sign */
    uint16_t subs[4];            /* four sub-scales of 3 bits, then a nibble of the scale */
};

PORTABLE struct palette_unit iq1_m_palette(const struct block_iq1_m *block, uint32_t u) {
    uint32_t scale = 0;
    for (uint32_t i = 0; i < 4; i++) scale |= word_field(block->subs[i], 3, 4) << 4 * i;
    uint32_t low = word_at(block->low[u]), subs = word_field(block->subs[u / 2], u % 2, 6);
    struct palette_unit unit = iq1_scales((uint16_t)scale, subs & 7, subs >> 3);
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t high = word_field(block->high[u], e, 4);
        unit.picks[e] = iq1_picks(word_field(low, e, 8), high & 7, high >> 3);
    }
    return unit;
}
