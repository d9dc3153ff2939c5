#pragma once

#include "kernels/formats/q2_0.h"
#include "kernels/gpu/weights/unit.h"

struct q2_0_weights : quantised_weights<block_q2_0, 2> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        words<2> codes = read_words<8>(at, from->codes[u]);
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t pairs = word_field(codes[i / 4], i % 4, 8) * 0x1001 & 0x000f000f;
            unit.codes[i] = centred<1>(pairs * 0x41 & 0x03030303);
        }
        return unit;
    }
};
