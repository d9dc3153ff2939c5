/* Q5_1: Q4_1 with a fifth bit to each code. */
#pragma once

#include "kernels/formats/q4_1.h"

struct block_q5_1 {
    uint16_t scale, minimum;
    uint8_t high[4]; /* bit i is the top bit of value i */
    uint8_t low[16];
};

PORTABLE struct palette_unit q5_1_palette(const struct block_q5_1 *block, uint32_t u) {
    (void)u;
    struct palette_unit unit = q4_1_nibbles(block->scale, block->minimum, block->low);
    unit.fifth_bits = word_at(block->high);
    return unit;
}
