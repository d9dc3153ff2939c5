/* Tiles on the WMMA instructions of RDNA3 and RDNA4, in waves of 32. See tile.h.
 *
 * The instruction gives a lane one line of its second operand against eight of its first, so the
 * left operand goes second. Lanes l and l + 16 share a line, and differ thus:
 *
 *            operands                   sums
 *   RDNA3    both hold all 16 depths    even columns; odd columns
 *   RDNA4    each holds 8 depths        columns 0..7; columns 8..15 */
#pragma once

#include "kernels/gpu/tile/operand.h"

constexpr uint32_t LANE_ROWS = 1, LANE_COLUMNS = 8, ROW_LANES_STEP = 16;

using lane_sums = float __attribute__((ext_vector_type(LANE_COLUMNS)));

struct tile {
    float at[LANE_ROWS][LANE_COLUMNS];
};

DEVICE uint32_t tile_row(uint32_t) {
    return lane_index() % TILE;
}

#if defined(__GFX11__)

using fragment = _Float16 __attribute__((ext_vector_type(16)));

DEVICE uint32_t tile_column(uint32_t c) {
    return 2 * c + lane_index() / TILE;
}

template <side, typename Operand>
DEVICE fragment load_fragment(Operand from) {
    half_octet both[] = {from.template read<8>(tile_row(0), 0),
                         from.template read<8>(tile_row(0), 8)};
    return __builtin_bit_cast(fragment, both);
}

DEVICE lane_sums wmma(fragment first, fragment second, lane_sums sums) {
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(first, second, sums);
}

#else

using fragment = _Float16 __attribute__((ext_vector_type(8)));

DEVICE uint32_t tile_column(uint32_t c) {
    return lane_index() / TILE * 8 + c;
}

template <side, typename Operand>
DEVICE fragment load_fragment(Operand from) {
    return __builtin_bit_cast(fragment,
                              from.template read<8>(tile_row(0), lane_index() / TILE * 8));
}

DEVICE lane_sums wmma(fragment first, fragment second, lane_sums sums) {
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(first, second, sums);
}

#endif

DEVICE void multiply_fragments(tile &sums, fragment left, fragment right) {
    lane_sums added = wmma(right, left, __builtin_bit_cast(lane_sums, sums));
    /* Or else the compiler sinks the product past later branches, and its operands spill. */
    asm volatile("" : "+v"(added));
    sums = __builtin_bit_cast(tile, added);
}
