/* The layout of a tile in which a lane holds two pairs of neighbours in each of two rows. NVIDIA's
 * tensor cores need it, and it spares dot products the most reads. See tile.h. */
#pragma once

#include "kernels/gpu/tile/operand.h"

constexpr uint32_t LANE_ROWS = 2, LANE_COLUMNS = 4, ROW_LANES_STEP = 1;

struct tile {
    float at[LANE_ROWS][LANE_COLUMNS];
};

DEVICE uint32_t tile_row(uint32_t r) {
    return r * 8 + lane_index() / 4;
}

DEVICE uint32_t tile_column(uint32_t c) {
    return c / 2 * 8 + lane_index() % 4 * 2 + c % 2;
}

/* See held.h. Four lanes share a line, and a step takes four values from each. */
DEVICE uint32_t held_line(uint32_t p) {
    return tile_row(p);
}

DEVICE uint32_t held_unit(uint32_t) {
    return lane_index() % 4;
}

DEVICE uint32_t held_pair(uint32_t step, uint32_t i) {
    return i / 2 * 16 + step * 2 + i % 2;
}

DEVICE uint32_t pair_at_depth(uint32_t word) {
    return word % 4 * 16 + word / 4;
}

DEVICE uint32_t fetch_pair(const words<4> &step, uint32_t c, uint32_t word) {
    return shuffle(step[c / 2 * 2 + word / 4], tile_column(c) % 8 * 4 + word % 4);
}
