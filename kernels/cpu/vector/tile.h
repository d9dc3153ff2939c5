/* Vectors in which each 32-bit lane follows one unit, for AVX2 and AVX-512 alike. Four lanes make a
 * quad, the 128 bits within which shuffles are cheap.
 *
 * The including file defines LANES, TARGET, X86(intrinsic), the types native_words and
 * native_floats, and then the functions that are only declared here. */
#pragma once

#include "kernels/cpu/kernels.h"

#include <immintrin.h>

#define VECTOR static inline __attribute__((always_inline, target(TARGET)))
#define UNROLLED _Pragma("GCC unroll 8")
#define ROLLED _Pragma("GCC unroll 1")

typedef uint32_t words __attribute__((vector_size(LANES * 4), may_alias));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef float floats __attribute__((vector_size(LANES * 4), may_alias));

/* The weights of LANES units. Weight i of a unit is
 * d * sub-scale * (code i - bias) - m * sub-minimum. */
struct weight_tile {
    words codes[UNIT_WORDS]; /* four unsigned bytes of each unit, as in a strip of inputs */
    words signs[UNIT_WORDS]; /* if has_signs: a code is negated where this byte is negative */
    words sub_scales;        /* one int32, or an int16 for each half */
    words sub_minimums;      /* an int16 for each half */
    words excess;            /* if has_excess: how far left the codes are shifted */
    floats d, m;

    /* These are constants of a format, so the branches on them vanish. */
    int bias, largest_code;
    enum { UNSCALED, SCALED_BY_UNIT, SCALED_BY_HALF } scaling;
    bool has_signs, has_minimum, has_excess;
    bool bias_is_in_sums; /* the inputs' word of sums is the whole unit's, times -bias */
};

/* Where the quads of a vector come from: two to each run of eight units. */
struct strides {
    size_t quad, eight;
};

VECTOR words load_quads(const void *first, struct strides);

/* Sixteen bytes of each block, as uint16. */
VECTOR words load_widened(const void *first, size_t stride);

/* The half at `first` in eight lanes, that `stride` bytes on in the next eight. */
VECTOR floats load_block_scales(const void *first, size_t stride);

/* The same of two halves side by side: the tile's d, then its m. */
VECTOR void load_scales_and_minimums(const void *first, size_t stride, struct weight_tile *);

VECTOR floats floats_from_low_halves(words);

/* The integer S of docs/arithmetic.md as a float, for each unit. */
VECTOR floats unit_sums(const struct weight_tile *, const words q[UNIT_WORDS], words q_sums);

/* Reinterprets the tile's codes as signed bytes. */
VECTOR void take_codes_as_signed(struct weight_tile *);

VECTOR words gather(const uint32_t *table, words indices);

/* From two rows of 32 bytes in each block, each with 2 bits of four units. */
VECTOR void set_two_bit_codes(struct weight_tile *, const uint8_t rows[2][32], size_t block_bytes);

/* The scales of MXFP4 blocks. */
VECTOR floats load_powers_of_two(const void *blocks);

/* Chooses from each quad's 16 bytes of `table` by the low nibble of each byte. */
VECTOR words look_up_nibbles(words table, words bytes);

VECTOR void unpack_iq2_xxs(const void *blocks, struct weight_tile *);

/* The including file may name a second way to unpack, for its tailored product. */
#ifdef TAILORED_UNPACK
VECTOR void TAILORED_UNPACK(const void *blocks, struct weight_tile *);
#endif

#define BINARY(name, intrinsic)                                                                    \
    VECTOR words name(words a, words b) {                                                          \
        return (words)X86(intrinsic)((native_words)a, (native_words)b);                            \
    }
BINARY(add_bytes, add_epi8)
BINARY(add_int16, add_epi16)
BINARY(subtract_int16, sub_epi16)
BINARY(multiply_int16, mullo_epi16)
BINARY(dot_int16_pairs, madd_epi16)
BINARY(look_up_bytes, shuffle_epi8)
BINARY(zip_low_bytes, unpacklo_epi8)
BINARY(zip_low_words, unpacklo_epi32)
BINARY(zip_high_words, unpackhi_epi32)
BINARY(zip_low_pairs, unpacklo_epi64)
BINARY(zip_high_pairs, unpackhi_epi64)

/* In each quad, two words chosen from a and then two from b. */
#define SHUFFLE(a, b, a0, a1, b0, b1)                                                              \
    ((words)X86(shuffle_ps)((native_floats)(a), (native_floats)(b), _MM_SHUFFLE(b1, b0, a1, a0)))

VECTOR words each_word(uint32_t value) {
    return (words){0} + value;
}

VECTOR words each_int16(int value) {
    return each_word((uint16_t)value * 0x00010001u);
}

VECTOR words each_byte(int value) {
    return each_word((uint8_t)value * 0x01010101u);
}

VECTOR floats to_floats(words integers) {
    return __builtin_convertvector((ints)integers, floats);
}

VECTOR words lane_numbers(void) {
    static const alignas(64)
        uint32_t NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const words *)NUMBERS;
}

/* In each quad, word `word` of a twice and then that of b twice. */
VECTOR words spread_pair(words a, words b, int word) {
    switch (word) {
    case 0:
        return SHUFFLE(a, b, 0, 0, 0, 0);
    case 1:
        return SHUFFLE(a, b, 1, 1, 1, 1);
    case 2:
        return SHUFFLE(a, b, 2, 2, 2, 2);
    default:
        return SHUFFLE(a, b, 3, 3, 3, 3);
    }
}

VECTOR words spread(words a, int word) {
    return spread_pair(a, a, word);
}

/* The first eight bytes of each quad, as uint16. */
VECTOR words widen_bytes(words bytes) {
    return zip_low_bytes(bytes, each_word(0));
}

VECTOR words shift_int16_right(words source, int bits) {
    return (words)X86(srli_epi16)((native_words)source, bits);
}

/* Byte `byte` of each word, in all four of its bytes. */
VECTOR words repeat_byte(words source, int byte) {
    return look_up_bytes(source, lane_numbers() % 4 * each_byte(4) + each_byte(byte));
}

/* Halfword `half` of each word, in both of its halves. */
VECTOR words repeat_int16(words source, int half) {
    return look_up_bytes(source,
                         lane_numbers() % 4 * each_byte(4) + each_int16(0x0100 + half * 0x0202));
}

VECTOR words without_excess(const struct weight_tile *tile, words sums) {
    return tile->has_excess ? (words)((ints)sums >> (ints)tile->excess) : sums;
}

/* Each bit from a where `mask` has it set, else from b. */
VECTOR words select_bits(words mask, words a, words b) {
    return (a & mask) | (b & ~mask);
}
