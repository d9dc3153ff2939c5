/* Tiles on NVIDIA's tensor cores, from compute capability 8.0. See tile.h. */
#pragma once

#include "kernels/gpu/tile/pairs_layout.h"

/* Four 8 x 8 squares. The instruction wants a left operand's by depth and then by line, and a right
 * operand's by line and then by depth. */
using fragment = words<4>;

template <side SIDE, uint32_t STRIDE, bool TRANSPOSED>
DEVICE fragment load_fragment(operand<STRIDE, TRANSPOSED> from) {
    /* Each eight lanes name the rows in memory of one square. */
    uint32_t row = lane_index() % 8, minor = lane_index() & 8, major = lane_index() / 16 * 8;
    uint32_t line = SIDE == LEFT ? minor : major, depth = SIDE == LEFT ? major : minor;
    auto address = (uint32_t)__cvta_generic_to_shared(TRANSPOSED ? from.at(line, depth + row)
                                                                 : from.at(line + row, depth));
    fragment read;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(read[0]), "=r"(read[1]), "=r"(read[2]), "=r"(read[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(read[0]), "=r"(read[1]), "=r"(read[2]), "=r"(read[3])
                     : "r"(address)
                     : "memory");
    return read;
}

DEVICE void multiply_fragments(tile &sums, const fragment &left, const fragment &right) {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        float *upper = sums.at[0] + 2 * half, *lower = sums.at[1] + 2 * half;
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
                     "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * half]),
                       "r"(right[2 * half + 1]));
    }
}

DEVICE fragment held_fragment(const words<4> &step) {
    return step;
}
