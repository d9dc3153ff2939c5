#pragma once

#include "kernels/formats/q5_0.h"
#include "kernels/gpu/weights/unit.h"

struct q5_0_weights : quantised_weights<block_q5_0, 1> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        packed_unit unit;
        words<5> data = read_scaled_words<20>(at, &from->scale, &unit.d); /* `high`, then `low` */
        for (uint32_t i = 0; i < 8; i++) {
            uint32_t high = bits_to_bytes(data[0] >> 4 * i & 15) << 4;
            unit.codes[i] = centred<16>(fields<4>(data[1 + i % 4], i / 4) | high);
        }
        return unit;
    }
};
