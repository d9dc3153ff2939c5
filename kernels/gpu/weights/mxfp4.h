#pragma once

#include "kernels/formats/mxfp4.h"
#include "kernels/gpu/weights/unit.h"

/* The values of four consecutive codes, a byte each. */
DEVICE uint32_t mxfp4_word(int first) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) word |= (uint32_t)(uint8_t)mxfp4_doubled(first + i) << 8 * i;
    return word;
}

struct mxfp4_weights : quantised_weights<block_mxfp4, 1> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        packed_unit unit;
        uint8_t exponent;
        words<4> nibbles = read_headed_words<16>(at, &from->exponent, &exponent);
        unit.d = mxfp4_scale(exponent);
        uint4 values = make_uint4(mxfp4_word(0), mxfp4_word(4), mxfp4_word(8), mxfp4_word(12));
        unit.codes = look_up_nibbles(values, nibbles);
        return unit;
    }
};
