#pragma once

#include "kernels/formats/iq3_s.h"
#include "kernels/formats/iq3_xxs.h"
#include "kernels/gpu/weights/codebook.h"

/* All ones in each byte whose top bit is set, and zero in the others. */
DEVICE uint32_t top_bit_masks(uint32_t bytes) {
#if defined(__CUDACC__)
    return permute(bytes, 0, 0xba98);
#else
    uint32_t tops = bytes & 0x80808080;
    return tops | (tops - (tops >> 7));
#endif
}

/* A mask for each of four signs, the lowest of up to seven bits. Copies seven bits apart
 * take each to the top of a byte. */
DEVICE uint32_t front_masks(uint32_t seven) {
    return top_bit_masks(seven * 0x10204080);
}

/* The tables hold magnitudes, where the codebooks hold picks. */
struct iq3_xxs_weights : quantised_weights<block_iq3_xxs, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 256;

    DEVICE uint32_t table_word(uint32_t index) {
        uint2 magnitudes = make_uint2(four_levels(4, 12, 20, 28), four_levels(36, 44, 52, 62));
        return look_up_in_8(magnitudes, iq3_xxs_codebook()[entry_in_word(index)]).x;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale) * 0.25f;
        words<2> entries = read_words<8>(at, from->entries[u]);
        uint32_t signs = read_word(at, from->signs[u]);
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(signs >> 28);
        /* No magnitude is zero, so negating a word borrows from every byte. */
        auto four = [&](uint32_t i, uint32_t negative) {
            uint32_t magnitudes = look_up_entry(large_table(), entries[i / 4], i % 4);
            return (magnitudes & ~negative) | ((0x01010100 - magnitudes) & negative);
        };
        for (uint32_t e = 0; e < 4; e++) {
            uint32_t seven = word_field(signs, e, 7);
            uint32_t back = top_bit_masks(seven * 0x01020408 + ((uint32_t)__popc(seven) << 31));
            unit.set_eight(e, make_uint2(four(2 * e, front_masks(seven)), four(2 * e + 1, back)));
        }
        return unit;
    }
};

struct iq3_s_weights : quantised_weights<block_iq3_s, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 512;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq3_s_codebook()[entry_in_word(index)] * 2 + 0x01010101;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        uint32_t subs = read_value(at, &from->subs[u / 2]);
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(word_field(subs, u % 2, 4));
        words<2> low = read_words<8>(at, from->low[u]);
        uint32_t high = read_value(at, &from->high[u]), signs = read_word(at, from->signs[u]);
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t magnitudes =
                look_up_entry(large_table(), low[i / 4], i % 4, word_field(high, i, 1));
            uint32_t negative =
                front_masks((uint32_t)dot4(fields<4>(signs, i % 2), 1 << i / 2 * 8, 0));
            unit.codes[i] = magnitudes ^ (negative & 0xfefefefe); /* they are odd */
        }
        return unit;
    }
};
