/* What a tile product reads: lines of halves in __shared__ memory, multiplied along their depth. */
#pragma once

#include "kernels/gpu/tile/halves.h"

/* A tile is this many lines of one operand by as many of the other, and one step is as deep. */
constexpr uint32_t TILE = 16;

enum side { LEFT, RIGHT };

/* An array to stage operands in. The padding spreads its rows over the banks. */
template <uint32_t ROWS, uint32_t COLS>
struct alignas(16) staged_halves {
    static constexpr uint32_t STRIDE = COLS + 8;
    uint16_t at[ROWS][STRIDE];
};

/* Each line is a row of an array, or if TRANSPOSED a column. */
template <uint32_t STRIDE, bool TRANSPOSED>
struct operand {
    const uint16_t *first;

    __device__ __forceinline__ const uint16_t *at(uint32_t line, uint32_t depth) const {
        return first + (TRANSPOSED ? depth * STRIDE + line : line * STRIDE + depth);
    }

    __device__ __forceinline__ operand from(uint32_t line, uint32_t depth) const {
        return {at(line, depth)};
    }

    /* COUNT halves of a line, from a depth that is a multiple of COUNT. */
    template <uint32_t COUNT>
    __device__ __forceinline__ words<COUNT / 2> read(uint32_t line, uint32_t depth) const {
        struct alignas(2 * COUNT) run {
            words<COUNT / 2> pairs;
        } halves;
        if constexpr (TRANSPOSED) {
#pragma unroll
            for (uint32_t i = 0; i < COUNT; i += 2)
                halves.pairs[i / 2] =
                    bits_of(__halves2half2(__ushort_as_half(*at(line, depth + i)),
                                           __ushort_as_half(*at(line, depth + i + 1))));
        } else {
            halves = *reinterpret_cast<const run *>(at(line, depth));
        }
        return halves.pairs;
    }
};

template <uint32_t ROWS, uint32_t COLS>
DEVICE auto rows_of(const staged_halves<ROWS, COLS> &array) {
    return operand<staged_halves<ROWS, COLS>::STRIDE, false>{&array.at[0][0]};
}

template <uint32_t ROWS, uint32_t COLS>
DEVICE auto columns_of(const staged_halves<ROWS, COLS> &array) {
    return operand<staged_halves<ROWS, COLS>::STRIDE, true>{&array.at[0][0]};
}

DEVICE uint32_t lane_index() {
    return threadIdx.x % WARP;
}
