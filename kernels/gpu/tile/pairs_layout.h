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
