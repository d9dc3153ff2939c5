/* IQ1_S: 256 values of -1, 0 or 1, each eight a codebook entry, all shifted by an eighth. */
#pragma once

#include "kernels/formats/codebooks/iq1.h"
#include "kernels/formats/palette.h"

struct block_iq1_s {
    uint16_t scale;
    uint8_t low[SUPER_UNITS][4]; /* 8 bits of each entry */
    uint16_t high[SUPER_UNITS];  /* 3 more of each, a 3-bit sub-scale, and the shift's sign */
};

/* The levels are in eighths: three shifted up, and from pick 4 on three shifted down. */
PORTABLE struct palette_unit iq1_scales(uint16_t scale, uint32_t front, uint32_t back) {
    struct palette_unit unit = new_palette_unit(scale, 0.125f, odd_scale(front), odd_scale(back));
    unit.levels[0] = four_levels(-7, 1, 9, 0);
    unit.levels[1] = four_levels(-9, -1, 7, 0);
    return unit;
}

PORTABLE uint32_t iq1_picks(uint32_t low, uint32_t high, uint32_t shifts_down) {
    return iq1_codebook()[low | high << 8] | shifts_down * 0x44444444;
}

PORTABLE struct palette_unit iq1_s_palette(const struct block_iq1_s *block, uint32_t u) {
    uint32_t low = word_at(block->low[u]), high = block->high[u], sub = word_field(high, 4, 3);
    struct palette_unit unit = iq1_scales(block->scale, sub, sub);
    for (uint32_t e = 0; e < 4; e++)
        unit.picks[e] = iq1_picks(word_field(low, e, 8), word_field(high, e, 3), high >> 15);
    return unit;
}
