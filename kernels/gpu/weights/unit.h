/* The form in which kernels see every quantised type. See docs/arithmetic.md.
 *
 * A type is a struct that derives from quantised_weights and adds load(reader, block, u, tables),
 * which unpacks unit `u` of a block. It must not branch, so that
 * the compiler can issue the loads of several units together. types.h lists the types. */
#pragma once

#include "kernels/formats/unit.h"
#include "kernels/gpu/weights/read.h"

#include <type_traits>

/* Weight i, in half h = i / 16, is d * sub_scales[h] * code i - m * sub_minimums[h]. */
struct packed_unit {
    words<8> codes; /* signed bytes, in order */
    int32_t sub_scales[2] = {1, 1}, sub_minimums[2] = {0, 0};
    float d, m = 0;

    __device__ __forceinline__ void set_scale_and_minimum(uint32_t halves) {
        d = half_to_float((uint16_t)halves);
        m = half_to_float((uint16_t)(halves >> 16));
    }

    __device__ __forceinline__ void set_eight(uint32_t e, uint2 bytes) {
        codes[2 * e] = bytes.x;
        codes[2 * e + 1] = bytes.y;
    }
};

/* A loader may also return any type that converts to that. It then only reads, and the vector
 * kernel has more units in flight for the same registers. add_unit() may have a quicker way with
 * it. */
template <typename Unpack>
struct later_unit {
    Unpack unpack;

    __device__ __forceinline__ operator packed_unit() const {
        return unpack();
    }
};

template <typename Unpack>
DEVICE later_unit<Unpack> unpacked_later(Unpack unpack) {
    return {unpack};
}

/* A type's own table, in __shared__ memory. */
struct lookup_tables {
    uint32_t words[256];
};

/* The same for the types of with_one_palette(). Only the kernels that reach this have it. */
constexpr uint32_t LARGE_TABLE_ROOM = 2048;

__device__ __forceinline__ uint32_t *large_table() {
    __shared__ uint32_t table[LARGE_TABLE_ROOM];
    return table;
}

template <typename Block, uint32_t UNITS>
struct quantised_weights {
    using block = Block;
    static constexpr bool QUANTISED = true;
    static constexpr uint32_t BLOCK_VALUES = UNITS * UNIT_VALUES;
    static constexpr bool SCALES_HALVES = false; /* the two halves' sub-scales may differ */
    static constexpr bool HAS_MINIMUM = false;
    static constexpr bool BULKY = false;  /* too many registers to load two units at once */
    static constexpr uint32_t ROUNDS = 2; /* that the vector kernel has in flight, unless BULKY */
    /* Set if units u and u ^ TWIN share their bytes. load() then takes a last argument, 0 or TWIN,
     * and gives unit `u ^ that` from the same addresses. */
    static constexpr uint32_t TWIN = 0;
    static constexpr bool ANY_TYPE = false; /* see palette.h */
    /* Of lookup_tables, or of large_table(). Each is given by table_word(index). */
    static constexpr uint32_t TABLE_WORDS = 0, LARGE_TABLE_WORDS = 0;
};

/* The alignment of every block of a matrix that starts on a 16-byte boundary. */
template <typename W>
constexpr uint32_t BEST_ALIGN =
    (sizeof(typename W::block) | 16) & -(sizeof(typename W::block) | 16);

/* The alignment that ops.h promises. */
template <typename W>
constexpr uint32_t LEAST_ALIGN = alignof(typename W::block);

/* The whole block of threads calls this, and a barrier follows before any load. */
template <typename W, uint32_t THREADS>
DEVICE void fill_tables([[maybe_unused]] tensor_type type, [[maybe_unused]] lookup_tables &tables) {
    if constexpr (W::ANY_TYPE)
        if (threadIdx.x == 0) tables.words[0] = type;
    if constexpr (W::LARGE_TABLE_WORDS > 0) {
        static_assert(W::LARGE_TABLE_WORDS <= LARGE_TABLE_ROOM);
#pragma unroll
        for (uint32_t first = 0; first < W::LARGE_TABLE_WORDS; first += THREADS) {
            uint32_t i = first + threadIdx.x;
            if (first + THREADS <= W::LARGE_TABLE_WORDS || i < W::LARGE_TABLE_WORDS)
                large_table()[i] = W::table_word(i);
        }
    }
    if constexpr (W::TABLE_WORDS > 0) {
        static_assert(W::TABLE_WORDS * sizeof(uint32_t) <= sizeof(lookup_tables));
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < W::TABLE_WORDS; i += THREADS)
            tables.words[i] = W::table_word(i);
    }
}

/* Unit `index` of the row that starts `ahead` bytes after `row`: see struct reader. It comes as
 * the type's loader leaves it, if a variable can hold that, for add_unit() to multiply by one
 * input. */
template <typename W, uint32_t ALIGN>
DEVICE auto load_stored_unit(const uint8_t *row, uint32_t index, const lookup_tables &tables,
                             uint32_t ahead = 0) {
    if constexpr (W::ANY_TYPE) {
        return W::load(row + ahead, index, tables);
    } else {
        constexpr uint32_t UNITS = W::BLOCK_VALUES / UNIT_VALUES;
        auto unit = W::load(reader<ALIGN>{ahead}, (const typename W::block *)row + index / UNITS,
                            index % UNITS, tables);
        return std::conditional_t<std::is_default_constructible_v<decltype(unit)>, decltype(unit),
                                  packed_unit>(unit);
    }
}

template <typename W, uint32_t ALIGN>
DEVICE packed_unit load_unit(const uint8_t *row, uint32_t index, const lookup_tables &tables,
                             uint32_t ahead = 0) {
    return load_stored_unit<W, ALIGN>(row, index, tables, ahead);
}

DEVICE int32_t byte_of(uint32_t word, uint32_t index) {
    return (int32_t)(word >> 8 * index & 255);
}

/* bit_field() of each of four bytes. */
template <uint32_t WIDTH>
DEVICE uint32_t fields(uint32_t bytes, uint32_t index) {
    return bytes >> index * WIDTH & ((1u << WIDTH) - 1) * 0x01010101;
}

/* Subtracts CENTRE from each of four small bytes. The top bits keep borrows from crossing. */
template <uint32_t CENTRE>
DEVICE uint32_t centred(uint32_t bytes) {
    return (bytes + (128 - CENTRE) * 0x01010101) ^ 0x80808080;
}

/* Takes bit n of a nibble to the lowest bit of byte n. */
DEVICE uint32_t bits_to_bytes(uint32_t nibble) {
    return nibble * 0x00204081 & 0x01010101;
}
