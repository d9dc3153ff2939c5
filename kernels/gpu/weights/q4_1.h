#pragma once

#include "kernels/formats/q5_1.h"
#include "kernels/gpu/weights/unit.h"

/* From a whole block, which ends with the nibbles. */
template <uint32_t COUNT>
DEVICE packed_unit unpack_q4_1(const words<COUNT> &block) {
    packed_unit unit;
    unit.set_scale_and_minimum(block[0]);
    unit.sub_minimums[0] = unit.sub_minimums[1] = -1;
    for (uint32_t i = 0; i < 8; i++) unit.codes[i] = fields<4>(block[COUNT - 4 + i % 4], i / 4);
    return unit;
}

struct q4_1_weights : quantised_weights<block_q4_1, 1> {
    static constexpr bool HAS_MINIMUM = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        return unpack_q4_1(read_words<sizeof(block)>(at, from));
    }
};

struct q5_1_weights : quantised_weights<block_q5_1, 1> {
    static constexpr bool HAS_MINIMUM = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        words<6> data = read_words<sizeof(block)>(at, from);
        packed_unit unit = unpack_q4_1(data);
        for (uint32_t i = 0; i < 8; i++) unit.codes[i] |= bits_to_bytes(data[1] >> 4 * i & 15) << 4;
        return unit;
    }
};
