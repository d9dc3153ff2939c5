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

/* The same for the other three of seven, and their parity. */
DEVICE uint32_t back_masks(uint32_t seven) {
    return top_bit_masks(seven * 0x01020408 + ((uint32_t)__popc(seven) << 31));
}

DEVICE uint32_t iq3_xxs_magnitudes(uint32_t entry) {
    uint2 magnitudes = make_uint2(four_levels(4, 12, 20, 28), four_levels(36, 44, 52, 62));
    return look_up_in_8(magnitudes, iq3_xxs_codebook()[entry]).x;
}

/* look_up(entries, e) gives the magnitudes of the entry in byte `e`. */
template <uint32_t ALIGN, typename LookUp>
DEVICE auto read_iq3_xxs(reader<ALIGN> at, const block_iq3_xxs *from, uint32_t u, LookUp look_up) {
    float scale = read_half(at, &from->scale);
    words<2> entries = read_words<8>(at, from->entries[u]);
    uint32_t signs = read_word(at, from->signs[u]);
    return unpacked_later([=] {
        packed_unit unit;
        unit.d = scale * 0.25f;
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(signs >> 28);
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t seven = word_field(signs, i / 2, 7),
                     magnitudes = look_up(entries[i / 4], i % 4);
            uint32_t negative = i % 2 ? back_masks(seven) : front_masks(seven);
            /* No magnitude is zero, so negating the word borrows from every byte. */
            unit.codes[i] = (magnitudes & ~negative) | ((0x01010100 - magnitudes) & negative);
        }
        return unit;
    });
}

/* A unit of IQ3_S, before its eight entries are looked up. */
struct iq3_s_entries {
    words<2> low;
    uint32_t high, signs;
    int32_t sub_scale;
    float d;

    __device__ __forceinline__ uint32_t negative(uint32_t i) const {
        return front_masks(dot4(fields<4>(signs, i % 2), 1 << i / 2 * 8, 0));
    }

    __device__ __forceinline__ packed_unit without_codes() const {
        packed_unit unit;
        unit.d = d;
        unit.sub_scales[0] = unit.sub_scales[1] = sub_scale;
        return unit;
    }
};

template <uint32_t ALIGN>
DEVICE iq3_s_entries read_iq3_s(reader<ALIGN> at, const block_iq3_s *from, uint32_t u) {
    return {read_words<8>(at, from->low[u]), read_value(at, &from->high[u]),
            read_word(at, from->signs[u]),
            odd_scale(word_field(read_value(at, &from->subs[u / 2]), u % 2, 4)),
            read_half(at, &from->scale)};
}

/* The tables hold magnitudes, where the codebooks hold picks. */
struct iq3_xxs_weights : quantised_weights<block_iq3_xxs, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 256;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq3_xxs_magnitudes(entry_in_word(index));
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        return read_iq3_xxs(at, from, u, [](uint32_t entries, uint32_t e) {
            return look_up_entry(large_table(), entries, e);
        });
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
        iq3_s_entries entries = read_iq3_s(at, from, u);
        packed_unit unit = entries.without_codes();
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t magnitudes = look_up_entry(large_table(), entries.low[i / 4], i % 4,
                                                word_field(entries.high, i, 1));
            unit.codes[i] = magnitudes ^ (entries.negative(i) & 0xfefefefe); /* they are odd */
        }
        return unit;
    }
};
