#pragma once

#include "kernels/formats/q4_0.h"
#include "kernels/gpu/weights/unit.h"

struct q4_0_weights : quantised_weights<block_q4_0, 1> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        packed_unit unit;
        words<4> codes = read_scaled_words<16>(at, &from->scale, &unit.d);
        for (uint32_t i = 0; i < 8; i++) unit.codes[i] = centred<8>(fields<4>(codes[i % 4], i / 4));
        return unit;
    }
};
