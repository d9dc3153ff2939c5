#pragma once

#include "kernels/formats/q8_0.h"
#include "kernels/gpu/weights/unit.h"

struct q8_0_weights : quantised_weights<block_q8_0, 1> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        packed_unit unit;
        unit.codes = read_scaled_words<32>(at, &from->scale, &unit.d);
        return unit;
    }
};
