/* The CPU backend's form of a product's inputs, for which op_scratch_bytes() leaves room. */
#pragma once

#include "kernels/arithmetic.h"

#include <stdalign.h>

enum {
    TILE_UNITS = 16,
    TILE_VALUES = TILE_UNITS * UNIT_VALUES,
    UNIT_WORDS = UNIT_VALUES / 4,
};

/* Rounded activations, transposed so that each 32-bit lane of a vector follows one unit and a
 * product needs no sums across lanes. Units past the end of a row are zero. */
struct rounded_tile {
    alignas(64) int8_t q[UNIT_WORDS][TILE_UNITS][4]; /* value i of unit u is q[i / 4][u][i % 4] */
    float dx[TILE_UNITS];
    int16_t sums[TILE_UNITS][2]; /* of q, over each half of the unit */
};
