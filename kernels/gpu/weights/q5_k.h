#pragma once

#include "kernels/formats/q5_k.h"
#include "kernels/gpu/weights/q4_k.h"

struct q5_k_weights : quantised_weights<block_q5_k, SUPER_UNITS> {
    static constexpr bool HAS_MINIMUM = true;
    static constexpr uint32_t TWIN = 1;
    static constexpr bool BULKY = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t first,
                            const lookup_tables &, uint32_t twin = 0) {
        words<4> header = read_words<16>(at, from);
        words<8> low = read_words<32>(at, from->low[first / 2]),
                 high = read_words<32>(at, from->high);
        uint32_t u = first ^ twin;
        packed_unit unit;
        unpack_q4_k_header(header, u, &unit);
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] = fields<4>(low[i], u % 2) | fields<1>(high[i], u) << 4;
        return unit;
    }
};
