#pragma once

#include "kernels/formats/q8_0.h"
#include "kernels/gpu/weights/unit.h"

struct q8_0_weights : quantised_weights<block_q8_0, 1> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(const block *from, uint32_t, const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(&from->scale);
        unit.codes = read_words<32, ALIGN>(from->codes);
        return unit;
    }
};
