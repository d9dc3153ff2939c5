#pragma once

#include "kernels/formats/q4_k.h"
#include "kernels/gpu/weights/unit.h"

/* q4_k_sub() on whole words, without a branch. */
DEVICE int32_t q4_k_header_sub(const words<4> &header, uint32_t u, uint32_t which) {
    uint32_t own = header[1 + which];
    uint32_t pieced = fields<4>(header[3], which) | (own >> 2 & 0x30303030);
    return byte_of(u < 4 ? own : pieced, u % 4) & 63;
}

DEVICE void unpack_q4_k_header(const words<4> &header, uint32_t u, packed_unit *unit) {
    unit->set_scale_and_minimum(header[0]);
    unit->sub_scales[0] = unit->sub_scales[1] = q4_k_header_sub(header, u, SUB_SCALE);
    unit->sub_minimums[0] = unit->sub_minimums[1] = q4_k_header_sub(header, u, SUB_MINIMUM);
}

struct q4_k_weights : quantised_weights<block_q4_k, SUPER_UNITS> {
    static constexpr bool HAS_MINIMUM = true;
    static constexpr uint32_t TWIN = 1;

    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t first, const lookup_tables &,
                     uint32_t twin = 0) {
        words<4> header = read_words<16>(at, from);
        words<8> codes = read_words<32>(at, from->codes[first / 2]);
        return unpacked_later([=, u = first ^ twin] {
            packed_unit unit;
            unpack_q4_k_header(header, u, &unit);
            for (uint32_t i = 0; i < 8; i++) unit.codes[i] = fields<4>(codes[i], u % 2);
            return unit;
        });
    }
};
