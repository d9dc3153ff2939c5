/* Wide loads from blocks that are not aligned for them. */
#pragma once

#include "kernels/gpu/primitives/launch.h"

template <uint32_t COUNT>
struct words {
    uint32_t at[COUNT];

    __device__ __forceinline__ uint32_t &operator[](uint32_t index) {
        return at[index];
    }
    __device__ __forceinline__ uint32_t operator[](uint32_t index) const {
        return at[index];
    }
};

/* Reads COUNT words, WIDTH bytes at a time, from a multiple of WIDTH. */
template <uint32_t COUNT, uint32_t WIDTH>
DEVICE words<COUNT> read_aligned(const uint8_t *from) {
    words<COUNT> read;
    for (uint32_t i = 0; i < COUNT; i += WIDTH / 4) {
        if constexpr (WIDTH == 4) {
            read[i] = load_constant((const uint32_t *)from + i);
        } else if constexpr (WIDTH == 8) {
            uint2 two = load_constant((const uint2 *)from + i / 2);
            read[i] = two.x, read[i + 1] = two.y;
        } else {
            uint4 four = load_constant((const uint4 *)from + i / 4);
            read[i] = four.x, read[i + 1] = four.y, read[i + 2] = four.z, read[i + 3] = four.w;
        }
    }
    return read;
}

/* Registers cannot be indexed, so a run-time offset is removed one of its bits at a time. */
template <uint32_t STEP, uint32_t COUNT>
DEVICE void drop_words_if(bool drop, words<COUNT> &read) {
    for (uint32_t i = 0; i + STEP < COUNT; i++) {
        uint32_t here = read[i], ahead = read[i + STEP];
        read[i] = drop ? ahead : here;
    }
}

/* An address without some of its low bits. nvcc would spread a subtraction over all its uses. */
template <uint32_t BITS>
DEVICE const uint8_t *cleared(const uint8_t *address) {
#if defined(__CUDACC__)
    if constexpr (BITS != 0) asm("and.b64 %0, %0, %1;" : "+l"(address) : "n"(~uint64_t{BITS}));
    return address;
#else
    return address - ((uintptr_t)address & BITS);
#endif
}

/* Reads the fields of a block that starts on a multiple of ALIGN. It is given their addresses in
 * a block that lies `ahead` bytes earlier, a constant: compilers do not see that several blocks can
 * share the work of aligning an address, which may be a fifth of all that a unit costs. */
template <uint32_t ALIGN>
struct reader {
    uint32_t ahead;
};

/* Pieces of memory that start in their first word with the wanted bytes, `skipped` bits into it. */
template <uint32_t COUNT>
struct pieces : words<COUNT> {
    uint32_t skipped; /* mod 32 */
};

/* Reads the pieces of WIDTH bytes that hold BYTES bytes from a multiple of ALIGN. */
template <uint32_t BYTES, uint32_t WIDTH, uint32_t ALIGN>
DEVICE auto read_around(reader<ALIGN> at, const void *from) {
    constexpr uint32_t SLACK = ALIGN < WIDTH ? WIDTH - ALIGN : 0;
    constexpr uint32_t COUNT = divide_up(BYTES + SLACK, WIDTH) * WIDTH / 4;
    const uint8_t *start = (const uint8_t *)from + at.ahead % WIDTH;
    uint32_t offset = (uint32_t)(uintptr_t)start;
    words<COUNT> read =
        read_aligned<COUNT, WIDTH>(cleared<SLACK>(start) + at.ahead / WIDTH * WIDTH);
    drop_words_if<2>(offset & SLACK & 8, read);
    drop_words_if<1>(offset & SLACK & 4, read);
    return pieces<COUNT>{read, offset * 8};
}

template <uint32_t BYTES, uint32_t WIDTH, uint32_t ALIGN>
constexpr uint32_t PIECE_BYTES = std::max(BYTES % ALIGN == 0 ? ALIGN : 1, WIDTH);

/* Reads BYTES bytes, and shifts each word right by `bits`, below 8. What enters at the top is not
 * defined, so one instruction can also piece the word together. It may touch the 16-byte pieces on
 * either side.
 *
 * Pieces are at least WIDTH bytes. Words need no sorting out afterwards, which makes up for their
 * number, unless a warp's lie in more than four cache lines. */
template <uint32_t BYTES, uint32_t WIDTH = 4, uint32_t ALIGN>
DEVICE words<BYTES / 4> read_shifted_words(reader<ALIGN> at, const void *from, uint32_t bits) {
    words<BYTES / 4> wanted;
    if constexpr (LOADS_UNALIGNED) {
        const uint8_t *start = (const uint8_t *)from + at.ahead;
        __builtin_memcpy(&wanted, __builtin_assume_aligned(start, ALIGN), BYTES);
        for (uint32_t &word : wanted.at) word >>= bits;
    } else {
        auto read = read_around<BYTES, PIECE_BYTES<BYTES, WIDTH, ALIGN>>(at, from);
        for (uint32_t i = 0; i < BYTES / 4; i++) {
            if constexpr (ALIGN < 4)
                wanted[i] = funnel_shift(read[i], read[i + 1], read.skipped + bits);
            else
                wanted[i] = read[i] >> bits;
        }
    }
    return wanted;
}

template <uint32_t BYTES, uint32_t ALIGN>
DEVICE words<BYTES / 4> read_words(reader<ALIGN> at, const void *from) {
    return read_shifted_words<BYTES>(at, from, 0);
}

template <uint32_t BYTES, uint32_t ALIGN>
DEVICE words<BYTES / 4> read_words(const void *from) {
    return read_words<BYTES>(reader<ALIGN>{}, from);
}

template <uint32_t ALIGN>
DEVICE uint32_t read_word(reader<ALIGN> at, const void *from) {
    return read_words<4>(reader<(ALIGN < 4 ? ALIGN : 4)>{at.ahead}, from)[0];
}

template <uint32_t ALIGN, typename T>
DEVICE T read_value(reader<ALIGN> at, const T *from) {
    return load_constant((const T *)((const uint8_t *)from + at.ahead));
}

template <uint32_t ALIGN>
DEVICE float read_half(reader<ALIGN> at, const uint16_t *from) {
    return half_to_float(read_value(at, from));
}

/* Reads a block that is one value and then BYTES bytes, with one load fewer than apart. */
template <uint32_t BYTES, uint32_t ALIGN, typename Head>
DEVICE words<BYTES / 4> read_headed_words(reader<ALIGN> at, const Head *from, Head *head) {
    static_assert(ALIGN == sizeof(Head));
    if constexpr (LOADS_UNALIGNED) {
        *head = read_value(at, from);
        return read_words<BYTES>(at, from + 1);
    } else {
        constexpr uint32_t WIDTH = BYTES < 32 ? 4 : 16;
        auto read = read_around<ALIGN + BYTES, WIDTH>(at, from);
        uint32_t skipped = read.skipped % 32;
        *head = (Head)(read[0] >> skipped);
        words<BYTES / 4> wanted;
        for (uint32_t i = 0; i < BYTES / 4; i++)
            wanted[i] = __funnelshift_rc(read[i], read[i + 1], skipped + 8 * ALIGN);
        return wanted;
    }
}

template <uint32_t BYTES, uint32_t ALIGN>
DEVICE words<BYTES / 4> read_scaled_words(reader<ALIGN> at, const uint16_t *from, float *scale) {
    uint16_t half;
    words<BYTES / 4> wanted = read_headed_words<BYTES>(at, from, &half);
    *scale = half_to_float(half);
    return wanted;
}
