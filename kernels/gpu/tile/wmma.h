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

DEVICE fragment held_fragment(const words<4> &step) {
    constexpr uint32_t SAME_LANES[] = {0x76543210, 0xfedcba98};
    words<8> both;
    bool upper = lane_index() >= TILE;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t other = __builtin_amdgcn_permlanex16(step[i], step[i], SAME_LANES[0],
                                                      SAME_LANES[1], false, false);
        both[i] = upper ? other : step[i];
        both[4 + i] = upper ? step[i] : other;
    }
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

DEVICE fragment held_fragment(const words<4> &step) {
    return __builtin_bit_cast(fragment, step);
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

/* See held.h. Two lanes share a line, and a step takes eight values from each. */
DEVICE uint32_t held_line(uint32_t) {
    return lane_index() % TILE;
}

DEVICE uint32_t held_unit(uint32_t p) {
    return 2 * p + lane_index() / TILE;
}

DEVICE uint32_t held_pair(uint32_t step, uint32_t i) {
    return step * 4 + i;
}

DEVICE uint32_t pair_at_depth(uint32_t word) {
    return word / 32 * 32 + word / 4 % 2 * 16 + word / 8 % 4 * 4 + word % 4;
}

DEVICE uint32_t fetch_pair(const words<4> &step, uint32_t c, uint32_t word) {
    return shuffle(step[word % 4], word / 4 * TILE + tile_column(c));
}
