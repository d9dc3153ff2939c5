/* The CPU backend's form of a product's inputs, for which op_scratch_bytes() leaves room. */
#pragma once

#include "kernels/arithmetic.h"

#include <stdalign.h>

enum {
    TILE_UNITS = 16,
    TILE_VALUES = TILE_UNITS * UNIT_VALUES,
    UNIT_WORDS = UNIT_VALUES / 4,
};

/* The words of a rounded unit: its q, four to a word, then dx, then an int16 sum of q for each
 * half. */
enum { ROUNDED_DX = UNIT_WORDS, ROUNDED_SUMS, ROUNDED_WORDS };

/* Rounded activations, in strips of as many units as the kernels' vectors have lanes. A strip holds
 * word 0 of each unit, then word 1 and so on, so that a lane follows one unit and a product needs
 * no sums across lanes. Units past the end of a row are zero. */
struct rounded_tile {
    alignas(64) uint32_t words[TILE_UNITS * ROUNDED_WORDS];
};

/* Where a word of a row's unit lies, counted in words. */
static inline size_t rounded_place(size_t strip_units, size_t unit, size_t word) {
    return (unit / strip_units * ROUNDED_WORDS + word) * strip_units + unit % strip_units;
}
