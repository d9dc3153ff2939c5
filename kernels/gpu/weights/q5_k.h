#pragma once

#include "kernels/formats/q5_k.h"
#include "kernels/gpu/weights/q4_k.h"

struct q5_k_weights : quantised_weights<block_q5_k, SUPER_UNITS> {
    static constexpr bool HAS_MINIMUM = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unpack_q4_k_header(read_words<16>(at, from), u, &unit);
        words<8> low = read_words<32>(at, from->low[u / 2]);
        words<8> high = read_words<32>(at, from->high);
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] = fields<4>(low[i], u % 2) | fields<1>(high[i], u) << 4;
        return unit;
    }
};
