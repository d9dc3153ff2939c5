/* Q5_K: Q4_K with a fifth bit to each code. */
#pragma once

#include "kernels/formats/q4_k.h"

struct block_q5_k {
    uint16_t scale, minimum;
    uint8_t subs[3][4];
    uint8_t high[32];   /* bit u belongs to unit u */
    uint8_t low[4][32]; /* each row holds two units */
};

PORTABLE void q5_k_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q5_k *block = (const struct block_q5_k *)blocks + index / SUPER_UNITS;
    uint32_t u = index % SUPER_UNITS;
    unit->d = float_from_half(block->scale);
    unit->m = float_from_half(block->minimum);
    int scale = q4_k_sub(block->subs, u, SUB_SCALE);
    int minimum = q4_k_sub(block->subs, u, SUB_MINIMUM);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        int low = bit_field(block->low[u / 2][i], u % 2, 4);
        int high = bit_field(block->high[i], u, 1);
        unit->w[i] = (int16_t)(scale * (low | high << 4));
        unit->b[i] = (int16_t)minimum;
    }
}
