/* Products of halves, summed in floats: the one thing that prompt kernels ask of the matrix units.
 *
 * A tile is 16 x 16 sums, spread over a warp. Its row i and column j hold line i of the left
 * operand times line j of the right. Each kind of hardware defines:
 *
 *   tile::at[LANE_ROWS][LANE_COLUMNS]    a lane's share, which lies at
 *   tile_row(r), tile_column(c)
 *   ROW_LANES_STEP                       how far apart the lanes are that share a row
 *   load_fragment<SIDE>(operand)         16 lines to a depth of 16, as its instruction wants them
 *   multiply_fragments(sums, left, right)
 *
 * The portable form fills the same layout with dot products, so a kernel holds both forms and
 * chooses as it runs. In either, a sum depends on its own two lines alone. */
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#include "kernels/gpu/tile/mma.h"
#elif defined(__GFX11__) || defined(__GFX12__)
#include "kernels/gpu/tile/wmma.h"
#else
#include "kernels/gpu/tile/pairs_layout.h"
#define NO_MATRIX_UNITS
#endif

/* The same number in all lanes of a warp, in a form that the compiler knows to be so. */
DEVICE uint32_t warp_index() {
#if defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_readfirstlane(threadIdx.x / WARP);
#else
    return threadIdx.x / WARP;
#endif
}

/* Combines a value from each of the lanes that share a row. All of them get the same bits. */
template <typename Combine>
DEVICE float along_row(float value, Combine combine) {
#pragma unroll
    for (uint32_t apart = 1; apart < TILE / LANE_COLUMNS; apart *= 2)
        value = combine(value, shuffle_xor(value, apart * ROW_LANES_STEP));
    return value;
}

DEVICE float row_sum(float value) {
    return along_row(value, [](float a, float b) { return a + b; });
}

DEVICE float row_max(float value) {
    return along_row(value, [](float a, float b) { return fmaxf(a, b); });
}

/* Calls visit(m, r) for row r of a lane's share in each of M rows of tiles. */
template <uint32_t M, typename Visit>
DEVICE void for_lane_rows(Visit visit) {
#pragma unroll
    for (uint32_t i = 0; i < M * LANE_ROWS; i++) visit(i / LANE_ROWS, i % LANE_ROWS);
}

/* Likewise visit(n, c), for columns. */
template <uint32_t N, typename Visit>
DEVICE void for_lane_columns(Visit visit) {
#pragma unroll
    for (uint32_t i = 0; i < N * LANE_COLUMNS; i++) visit(i / LANE_COLUMNS, i % LANE_COLUMNS);
}

/* Four columns of the portable form. `others` are those of the right operand's lines. */
template <uint32_t M, uint32_t N, typename Left>
DEVICE void add_dots(tile (&sums)[M][N], Left left, const words<2> (&others)[N][LANE_COLUMNS],
                     uint32_t wanted) {
    for_lane_rows<M>([&](uint32_t m, uint32_t r) {
        if (m >= wanted) return;
        auto line = left.template read<4>(m * TILE + tile_row(r), 0);
        for_lane_columns<N>([&](uint32_t n, uint32_t c) {
            float &sum = sums[m][n].at[r][c];
            sum = dot_pairs(line[1], others[n][c][1], dot_pairs(line[0], others[n][c][0], sum));
        });
    });
}

template <uint32_t DEPTH, uint32_t M, uint32_t N, typename Left, typename Right>
DEVICE void multiply_by_dots(tile (&sums)[M][N], Left left, Right right, uint32_t wanted) {
    constexpr uint32_t STEP = 4;
#pragma unroll 1
    for (uint32_t depth = 0; depth < DEPTH; depth += STEP) {
        words<STEP / 2> others[N][LANE_COLUMNS];
        for_lane_columns<N>([&](uint32_t n, uint32_t c) {
            others[n][c] = right.template read<STEP>(n * TILE + tile_column(c), depth);
        });
        add_dots(sums, left.from(0, depth), others, wanted);
    }
}

#ifndef NO_MATRIX_UNITS
template <uint32_t DEPTH, uint32_t M, uint32_t N, typename Left, typename Right>
DEVICE void multiply_by_units(tile (&sums)[M][N], Left left, Right right, uint32_t wanted) {
    /* Between one test of `wanted` and the next. RDNA3's fragments are twice the size. */
    constexpr uint32_t STEPS = 32 / sizeof(fragment);
    static_assert(DEPTH % (STEPS * TILE) == 0);
#pragma unroll
    for (uint32_t depth = 0; depth < DEPTH; depth += STEPS * TILE) {
        hold_order();
        fragment others[STEPS][N];
#pragma unroll
        for (uint32_t i = 0; i < STEPS * N; i++)
            others[i / N][i % N] =
                load_fragment<RIGHT>(right.from(i % N * TILE, depth + i / N * TILE));
#pragma unroll
        for (uint32_t m = 0; m < M; m++) {
            if (m >= wanted) break;
            fragment lines[STEPS];
#pragma unroll
            for (uint32_t s = 0; s < STEPS; s++)
                lines[s] = load_fragment<LEFT>(left.from(m * TILE, depth + s * TILE));
#pragma unroll
            for (uint32_t i = 0; i < STEPS * N; i++)
                multiply_fragments(sums[m][i % N], lines[i / N], others[i / N][i % N]);
        }
    }
}
#endif

/* The whole warp calls this. It adds the products of M * 16 lines of `left` with N * 16 of `right`,
 * but only to the first `wanted` rows of tiles. */
template <uint32_t DEPTH, uint32_t M, uint32_t N, typename Left, typename Right>
DEVICE void add_products(tile (&sums)[M][N], Left left, Right right, [[maybe_unused]] bool portable,
                         uint32_t wanted = M) {
#ifndef NO_MATRIX_UNITS
    if (!portable) return multiply_by_units<DEPTH>(sums, left, right, wanted);
#endif
    multiply_by_dots<DEPTH>(sums, left, right, wanted);
}
