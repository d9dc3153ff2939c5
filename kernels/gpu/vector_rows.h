/* The vector kernel's inner loops: a warp's lanes of a task, from an input in __shared__ memory. */
#pragma once

#include "kernels/gpu/product.h"

/* Inputs: rounded_units, or the front and back halves of float octets as two arrays. */
template <uint32_t UNITS>
union staged_values {
    static constexpr uint32_t BYTES = UNITS * ROUNDED_UNIT_BYTES, OCTETS = BYTES / sizeof(octet);
    static constexpr bool TAKES_FLOATS = true;

    uint4 rounded[BYTES / sizeof(uint4)];
    float4 floats[2][OCTETS];

    __device__ __forceinline__ rounded_units units() {
        return {rounded, UNITS};
    }
    __device__ __forceinline__ void round(const octet &x, uint32_t index, bool wanted) {
        round_octet(x, index, wanted, units());
    }
    __device__ __forceinline__ void set_floats(const octet &x, uint32_t index) {
        floats[0][index] = make_float4(x.at[0], x.at[1], x.at[2], x.at[3]);
        floats[1][index] = make_float4(x.at[4], x.at[5], x.at[6], x.at[7]);
    }
};

constexpr uint32_t MAX_UNITS = 512;
using staged_input = staged_values<MAX_UNITS>;
constexpr uint32_t MAX_OCTETS = staged_input::OCTETS;

/* What a warp reads of a row at a time: a unit, or an octet, for each lane. */
template <typename W>
constexpr uint32_t ROUND_BYTES = WARP * sizeof(typename W::block) *
                                 (W::QUANTISED ? +UNIT_VALUES : +OCTET_VALUES) / W::BLOCK_VALUES;

/* What a thread multiplies in a round: its own unit of both rows. Or, where twin units share their
 * bytes, both twins of one row, to read those once; the twin's thread then takes the other row. */
template <typename W>
struct unit_pair {
    static constexpr uint32_t BLOCK_UNITS = W::BLOCK_VALUES / UNIT_VALUES;

    /* Twins' threads read the same input together, and the next eight from other banks. */
    DEVICE uint32_t first_unit() {
        return (threadIdx.x % WARP & ~W::TWIN) | (threadIdx.x & 8 ? W::TWIN : 0);
    }

    /* Of the thread's block within a round. */
    DEVICE uint32_t offset() {
        return first_unit() / BLOCK_UNITS * (uint32_t)sizeof(typename W::block);
    }

    /* Member `which` of the pair, from the rows' blocks `ahead` bytes on. */
    DEVICE auto load(const task &blocks, uint32_t which, uint32_t ahead,
                     const lookup_tables &tables) {
        reader<BEST_ALIGN<W>> at = {ahead};
        auto *from = (const typename W::block *)blocks.rows[W::TWIN ? 0 : which];
        if constexpr (W::TWIN)
            return W::load(at, from, first_unit() % BLOCK_UNITS, tables, which * W::TWIN);
        else
            return W::load(at, from, first_unit() % BLOCK_UNITS, tables);
    }

    /* The thread's lane of each row, from the sums of the pair. */
    DEVICE float2 lanes(float2 sums) {
        if constexpr (W::TWIN == 0) return sums;
        bool own_first = first_unit() == threadIdx.x % WARP;
        float own = own_first ? sums.x : sums.y;
        float other = shuffle_xor(own_first ? sums.y : sums.x, W::TWIN);
        return threadIdx.x & W::TWIN ? make_float2(other, own) : make_float2(own, other);
    }
};

template <typename Unit, size_t COUNT>
struct loaded_units {
    Unit at[COUNT];
};

template <typename W, size_t... I>
DEVICE auto load_pairs(const task &blocks, const lookup_tables &tables, std::index_sequence<I...>) {
    using unit = decltype(unit_pair<W>::load(blocks, 0, 0, tables));
    return loaded_units<unit, sizeof...(I)>{
        {unit_pair<W>::load(blocks, I % 2, I / 2 * ROUND_BYTES<W>, tables)...}};
}

/* Each of these loads all its weights before it uses any. The pointers move on to each round, so
 * that where a lane's weights lie within a round is worked out only once. */
template <typename W, uint32_t ROUNDS>
DEVICE void add_units(float2 &sums, task &blocks, rounded_units x, uint32_t start,
                      const lookup_tables &tables) {
    using pair = unit_pair<W>;
    auto weights = load_pairs<W>(blocks, tables, std::make_index_sequence<size_t{2} * ROUNDS>());
#pragma unroll
    for (size_t i = 0; i < ROUNDS; i++) {
        sums.x = add_unit<W>(sums.x, weights.at[2 * i], x[start + pair::first_unit() + i * WARP]);
        sums.y = add_unit<W>(sums.y, weights.at[2 * i + 1],
                             x[start + (pair::first_unit() ^ W::TWIN) + i * WARP]);
        hold_order(); /* or AMD's compiler unpacks every round at once, in too many registers */
    }
    for (const uint8_t *&block : blocks.rows) block += ROUNDS * ROUND_BYTES<W>;
}

template <typename W, uint32_t ROUNDS>
DEVICE void add_octets(octet &sums, const uint8_t *row, uint32_t index, const staged_input &staged,
                       const lookup_tables &tables) {
    octet weights[ROUNDS];
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++)
        weights[i] = load_octet<W, BEST_ALIGN<W>>(row + i * ROUND_BYTES<W>, index, tables);
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++, index += WARP)
        add_octet(sums, weights[i], octet_of(staged.floats[0][index], staged.floats[1][index]));
}

/* The rows come with unit_pair's offset. */
template <typename W>
DEVICE float2 multiply_rounded(task blocks, uint32_t cols, rounded_units x,
                               const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = W::BULKY ? 1 : W::ROUNDS;
    if (threadIdx.x & W::TWIN) blocks.rows[0] = blocks.rows[1];
    float2 sums = make_float2(0, 0);
    uint32_t units = cols / UNIT_VALUES, start = 0;
    if constexpr (ROUNDS > 1) {
#pragma unroll 1
        for (; start + ROUNDS * WARP <= units; start += ROUNDS * WARP)
            add_units<W, ROUNDS>(sums, blocks, x, start, tables);
    }
    if constexpr (ROUNDS > 2) {
        if (start + 2 * WARP <= units) {
            add_units<W, 2>(sums, blocks, x, start, tables);
            start += 2 * WARP;
        }
    }
    /* The first test is the same for all threads, and so costs the usual widths next to nothing. */
    if (ROUNDS == 1 || units % (2 * WARP)) {
#pragma unroll 1
        for (; start + threadIdx.x % WARP < units; start += WARP)
            add_units<W, 1>(sums, blocks, x, start, tables);
    }
    return unit_pair<W>::lanes(sums);
}

template <typename W>
DEVICE float multiply_floats(const uint8_t *row, uint32_t cols, const staged_input &staged,
                             const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = 128 / sizeof(typename W::block);
    uint32_t octets = cols / OCTET_VALUES, index = threadIdx.x % WARP;
    octet sums = {};
#pragma unroll 1
    for (; index + (ROUNDS - 1) * WARP < octets; index += ROUNDS * WARP)
        add_octets<W, ROUNDS>(sums, row, index, staged, tables);
    if (index + (ROUNDS / 2 - 1) * WARP < octets) {
        add_octets<W, ROUNDS / 2>(sums, row, index, staged, tables);
        index += ROUNDS / 2 * WARP;
    }
#pragma unroll 1
    for (; index < octets; index += WARP) add_octets<W, 1>(sums, row, index, staged, tables);
    return lane_of(sums);
}
