/* Q8_0: 32 signed bytes and a scale. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q8_0 {
    uint16_t scale;
    int8_t codes[32];
};

PORTABLE void q8_0_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q8_0 *block = (const struct block_q8_0 *)blocks + index;
    unit->d = float_from_half(block->scale);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) unit->w[i] = (int16_t)block->codes[i];
}
