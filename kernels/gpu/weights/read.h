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

/* Reads the 16-byte pieces, or the words, that hold BYTES bytes from a multiple of ALIGN. The bytes
 * then start in the first word. */
template <uint32_t BYTES, uint32_t ALIGN>
DEVICE auto read_around(const void *from) {
    /* Aligned words need no sorting out afterwards, which makes up for their number. */
    constexpr uint32_t WIDTH = BYTES < 16 || ALIGN == 4 ? 4 : 16;
    constexpr uint32_t SLACK = ALIGN < WIDTH ? WIDTH - ALIGN : 0;
    constexpr uint32_t COUNT = divide_up(BYTES + SLACK, WIDTH) * WIDTH / 4;
    uint32_t offset = (uint32_t)(uintptr_t)from & SLACK;
    words<COUNT> read = read_aligned<COUNT, WIDTH>((const uint8_t *)from - offset);
    drop_words_if<2>(offset & 8, read);
    drop_words_if<1>(offset & 4, read);
    return read;
}

/* Reads BYTES bytes from a multiple of ALIGN. It may touch the 16-byte pieces on either side. */
template <uint32_t BYTES, uint32_t ALIGN>
DEVICE words<BYTES / 4> read_words(const void *from) {
    words<BYTES / 4> wanted;
    if constexpr (LOADS_UNALIGNED) {
        __builtin_memcpy(&wanted, __builtin_assume_aligned(from, ALIGN), BYTES);
    } else {
        auto read = read_around<BYTES, ALIGN>(from);
        for (uint32_t i = 0; i < BYTES / 4; i++) {
            if constexpr (ALIGN < 4)
                wanted[i] = funnel_shift(read[i], read[i + 1], (uint32_t)(uintptr_t)from * 8);
            else
                wanted[i] = read[i];
        }
    }
    return wanted;
}

DEVICE float read_half(const uint16_t *from) {
    return half_to_float(load_constant(from));
}

/* Reads a block that is a half and then BYTES bytes, with one load fewer than apart. */
template <uint32_t BYTES>
DEVICE words<BYTES / 4> read_scaled_words(const uint16_t *from, float *scale) {
    if constexpr (LOADS_UNALIGNED) {
        *scale = read_half(from);
        return read_words<BYTES, 2>(from + 1);
    } else {
        auto read = read_around<2 + BYTES, 2>(from);
        uint32_t skipped = ((uint32_t)(uintptr_t)from & 2) * 8;
        *scale = half_to_float((uint16_t)(read[0] >> skipped));
        words<BYTES / 4> wanted;
        for (uint32_t i = 0; i < BYTES / 4; i++)
            wanted[i] = __funnelshift_rc(read[i], read[i + 1], skipped + 16);
        return wanted;
    }
}
