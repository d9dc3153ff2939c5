#pragma once

#include "kernels/formats/iq4_xs.h"
#include "kernels/gpu/weights/nibbles.h"

template <typename Block, uint32_t UNITS>
struct iq4_weights : quantised_weights<Block, UNITS> {
    DEVICE uint4 levels() {
        return make_uint4(four_levels(-127, -104, -83, -65), four_levels(-49, -35, -22, -10),
                          four_levels(1, 13, 25, 38), four_levels(53, 69, 89, 113));
    }
};

struct iq4_nl_weights : iq4_weights<block_iq4_nl, 1> {
    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        nibble_unit<iq4_nl_weights> unit;
        unit.nibbles = read_scaled_words<16>(at, &from->scale, &unit.d);
        return unit;
    }
};

struct iq4_xs_weights : iq4_weights<block_iq4_xs, SUPER_UNITS> {
    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t u, const lookup_tables &) {
        nibble_unit<iq4_xs_weights> unit;
        words<2> header = read_words<8>(at, from);
        unit.d = half_to_float((uint16_t)header[0]);
        unit.sub_scale =
            (int32_t)(word_field(header[1], u, 4) | word_field(header[0], 8 + u, 2) << 4) - 32;
        unit.nibbles = read_words<16>(at, from->codes[u]);
        return unit;
    }
};
