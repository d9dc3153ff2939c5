/* Types whose codebook can be kept once in every bank of __shared__ memory. Each lane then reads
 * its own bank, where 32 lanes that share one table take three turns or more. That needs a kernel
 * to itself.
 *
 * Each has table_word(byte) for a byte of the block, and value_at(i), the one of every eight
 * values of the input that it wants in place i. */
#pragma once

#include "kernels/gpu/dot.h"
#include "kernels/gpu/weights/iq2_xxs.h"
#include "kernels/gpu/weights/iq3.h"

enum { BANKED_ENTRIES = 256 };

/* staged_values for such a type, in the room that its table leaves. */
template <typename W, uint32_t UNITS>
struct banked_input {
    uint4 rounded[UNITS * ROUNDED_UNIT_BYTES / sizeof(uint4)];

    static constexpr bool TAKES_FLOATS = false;

    __device__ __forceinline__ rounded_units units() {
        return {rounded, UNITS};
    }
    /* The order within an octet changes neither a unit's scale nor its sums. */
    __device__ __forceinline__ void round(const octet &x, uint32_t index, bool wanted) {
        octet ordered;
#pragma unroll
        for (uint32_t i = 0; i < OCTET_VALUES; i++) ordered.at[i] = x.at[W::value_at(i)];
        round_octet(ordered, index, wanted, units());
    }
};

/* A line is a word for each lane. The lines go by their bytes as signed numbers, falling. This is
 * not static, or on the host templates that two files share could meet two tables. */
__device__ __forceinline__ uint4 *banked_table() {
    __shared__ uint4 table[BANKED_ENTRIES * WARP / 4];
    return table;
}

/* The whole block of threads calls this, and a barrier follows before any load. */
template <typename W, uint32_t THREADS>
DEVICE void fill_banked_table() {
    constexpr uint32_t QUADS = WARP / 4, SHARERS = THREADS / BANKED_ENTRIES, OWN = QUADS / SHARERS;
    uint32_t line = threadIdx.x / SHARERS, word = W::table_word(line ^ 127);
    /* Each line starts further on, so that neighbours write to different banks. */
    for (uint32_t i = 0; i < OWN; i++)
        banked_table()[line * QUADS + (threadIdx.x * OWN + line + i) % QUADS] =
            make_uint4(word, word, word, word);
}

/* The word for byte `e`. */
DEVICE uint32_t look_up_banked(uint32_t bytes, uint32_t e) {
    constexpr uint32_t WORD = sizeof(uint32_t), LINE = WARP * WORD;
    int32_t offset = dot4(bytes, (256 - LINE) << 8 * e, (int32_t)(threadIdx.x % WARP * WORD));
    return *(const uint32_t *)((const uint8_t *)&banked_table()[127 * WARP / 4] + offset);
}

/* look_up_in_8(), with the bytes in whatever order is quickest: byte i is for nibble_of_byte(i). */
#if defined(__CUDACC__)
static constexpr __device__ uint32_t nibble_of_byte(uint32_t i) {
    return i;
}

DEVICE uint2 look_up_unsorted(uint2 table, uint32_t picks) {
    return make_uint2(permute(table.x, table.y, picks), permute(table.x, table.y, picks >> 16));
}
#else
static constexpr __device__ uint32_t nibble_of_byte(uint32_t i) {
    return i % 4 * 2 + i / 4;
}

DEVICE uint2 look_up_unsorted(uint2 table, uint32_t picks) {
    return look_up_in_8(table, picks);
}
#endif

/* As spread_seven_signs(), but to bit 0 of the next nibble, and the parity to that of the first.
 * Left alone, nvcc spends an instruction on making the sum an OR, and clang merges the two factors
 * into one that is too wide for the quick multiplier. */
DEVICE uint32_t spread_signs_after_parity(uint32_t seven) {
    uint32_t signs = __popc(seven);
#if defined(__CUDACC__)
    asm("mad.lo.u32 %0, %1, %2, %0;" : "+r"(signs) : "r"(seven), "n"(SIGN_COPIES * 4));
    return signs;
#else
    uint32_t copies = seven * SIGN_COPIES;
#if defined(__HIP_DEVICE_COMPILE__)
    asm("" : "+v"(copies));
#endif
    return copies * 4 + signs;
#endif
}

template <typename Block>
struct banked_weights : quantised_weights<Block, SUPER_UNITS> {
    static constexpr __device__ uint32_t value_at(uint32_t i) {
        return i;
    }
};

/* A nibble is twice a magnitude's pick, plus the sign. The last value has the first nibble, so that
 * its sign, the parity, can be added as it is counted. The others follow as in IQ2's picks. */
struct banked_iq2_xxs_weights : banked_weights<block_iq2_xxs> {
    static constexpr uint32_t ROUNDS = 4;

    static constexpr __device__ uint32_t value_at(uint32_t i) {
        return 0x36251407 >> 4 * nibble_of_byte(i) & 7;
    }

    DEVICE uint32_t table_word(uint32_t byte) {
        uint32_t picks = iq2_xxs_picks(byte);
        return (picks << 4 | picks >> 28) * 2;
    }

    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t u, const lookup_tables &) {
        float scale = read_half(at, &from->scale);
        words<2> data = read_words<8>(at, &from->units[u]);
        return unpacked_later([=] {
            packed_unit unit = iq2_xxs_scales(scale, data[1]);
            uint2 levels = make_uint2(four_levels(8, -8, 25, -25), four_levels(43, -43, 0, 0));
            for (uint32_t e = 0; e < 4; e++) {
                uint32_t signs = spread_signs_after_parity(word_field(data[1], e, 7));
                unit.set_eight(
                    e, look_up_unsorted(levels, look_up_banked(data[0], e) | (signs & 0x11111111)));
            }
            return unit;
        });
    }
};

struct banked_iq3_xxs_weights : banked_weights<block_iq3_xxs> {
    DEVICE uint32_t table_word(uint32_t byte) {
        return iq3_xxs_magnitudes(byte);
    }

    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t u, const lookup_tables &) {
        return read_iq3_xxs(at, from, u,
                            [](uint32_t bytes, uint32_t e) { return look_up_banked(bytes, e); });
    }
};

/* A word has the picks of two entries, of which the ninth bit chooses. */
struct banked_iq3_s_weights : banked_weights<block_iq3_s> {
    DEVICE uint32_t table_word(uint32_t byte) {
        return iq3_s_codebook()[byte] | iq3_s_codebook()[256 + byte] << 4;
    }

    template <uint32_t ALIGN>
    DEVICE iq3_s_entries load(reader<ALIGN> at, const block *from, uint32_t u,
                              const lookup_tables &) {
        return read_iq3_s(at, from, u);
    }
};

/* Pick p stands for 2p + 1, and so its complement for the negative. */
template <typename W>
DEVICE float add_unit(float lane, const iq3_s_entries &w, const rounded_unit &x) {
    packed_unit picks = w.without_codes();
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t both = look_up_banked(w.low[i / 4], i % 4);
        picks.codes[i] = fields<3>(w.high & 1 << i ? both >> 4 : both, 0) ^ w.negative(i);
    }
    int32_t sum =
        2 * dot_half(picks, x, 1, dot_half(picks, x, 0, 0)) + (x.header.sums[0] + x.header.sums[1]);
    return add_sums<W>(lane, picks, x, w.sub_scale * sum, 0);
}
