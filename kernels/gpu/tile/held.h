/* Tile products whose right operand never passes through __shared__ memory.
 *
 * A run is 128 columns of 16 lines, of which each lane holds two units of 32 values. A step of the
 * product takes a few values from every lane's units, so the columns are not met in rising order,
 * and the left operand must be stored in the same order. Each kind of hardware defines:
 *
 *   held_line(p), held_unit(p)   where in the run a lane's unit p lies
 *   held_pair(step, i)           which of the 32 pairs of its units is its word i of a step
 *   pair_at_depth(word)          which of a line's 64 pairs is met as word `word`
 *   held_fragment(step)          a step's words, as the instruction wants them
 *   fetch_pair(step, c, word)    for the portable form: a word of the line of tile_column(c) */
#pragma once

#include "kernels/gpu/tile/tile.h"

constexpr uint32_t RUN_COLUMNS = 128, RUN_STEPS = RUN_COLUMNS / TILE, HELD_UNITS = 2;

/* A lane's words of a step. A Unit has halves(octet), which may do the work of expanding them: they
 * are asked for late, since they take more registers than what they come from. */
template <typename Unit>
DEVICE words<4> held_step(const Unit *units, uint32_t step) {
    words<4> wanted;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t pair = held_pair(step, i);
        wanted[i] = units[pair / 16].halves(pair / 4 % 4)[pair % 4];
    }
    return wanted;
}

template <uint32_t M, uint32_t N, typename Left, typename Unit>
DEVICE void multiply_held_by_dots(tile (&sums)[M][N], Left left, const Unit *right,
                                  uint32_t wanted) {
    words<4> steps[RUN_STEPS][N];
#pragma unroll
    for (uint32_t i = 0; i < RUN_STEPS * N; i++)
        steps[i / N][i % N] = held_step(right + i % N * HELD_UNITS, i / N);
#pragma unroll 1
    for (uint32_t depth = 0; depth < RUN_COLUMNS; depth += TILE) {
#pragma unroll
        for (uint32_t word = 0; word < TILE / 2; word += 2) {
            hold_order();
            words<2> others[N][LANE_COLUMNS];
            for_lane_columns<N>([&](uint32_t n, uint32_t c) {
                others[n][c] = {
                    {fetch_pair(steps[0][n], c, word), fetch_pair(steps[0][n], c, word + 1)}};
            });
            add_dots(sums, left.from(0, depth + 2 * word), others, wanted);
        }
        /* Registers cannot be indexed. */
#pragma unroll
        for (uint32_t i = 0; i < N * (RUN_STEPS - 1); i++)
            steps[i / N][i % N] = steps[i / N + 1][i % N];
    }
}

#ifndef NO_MATRIX_UNITS
template <uint32_t M, uint32_t N, typename Left, typename Unit>
DEVICE void multiply_held_by_units(tile (&sums)[M][N], Left left, const Unit *right,
                                   uint32_t wanted) {
    /* Between one test of `wanted` and the next. RDNA3's fragments are twice the size. */
    constexpr uint32_t STEPS = sizeof(fragment) == sizeof(words<4>) ? RUN_STEPS / 2 : 1;
#pragma unroll
    for (uint32_t first = 0; first < RUN_STEPS; first += STEPS) {
        hold_order();
        fragment others[STEPS][N];
#pragma unroll
        for (uint32_t i = 0; i < STEPS * N; i++)
            others[i / N][i % N] =
                held_fragment(held_step(right + i % N * HELD_UNITS, first + i / N));
#pragma unroll
        for (uint32_t m = 0; m < M; m++) {
            if (m > 0 && m >= wanted) break;
#pragma unroll
            for (uint32_t s = 0; s < STEPS; s++) {
                fragment lines = load_fragment<LEFT>(left.from(m * TILE, (first + s) * TILE));
#pragma unroll
                for (uint32_t n = 0; n < N; n++)
                    multiply_fragments(sums[m][n], lines, others[s][n]);
            }
        }
    }
}
#endif

/* As add_products(), for one run. `right` is a lane's units of N tiles, and `wanted` is at least 1.
 */
template <uint32_t M, uint32_t N, typename Left, typename Unit>
DEVICE void add_held_products(tile (&sums)[M][N], Left left, const Unit *right,
                              [[maybe_unused]] bool portable, uint32_t wanted) {
#ifndef NO_MATRIX_UNITS
    if (!portable) return multiply_held_by_units(sums, left, right, wanted);
#endif
    multiply_held_by_dots(sums, left, right, wanted);
}
