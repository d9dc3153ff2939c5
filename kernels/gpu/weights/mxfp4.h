#pragma once

#include "kernels/formats/mxfp4.h"
#include "kernels/gpu/weights/nibbles.h"

/* The values of four consecutive codes, a byte each. */
DEVICE uint32_t mxfp4_word(int first) {
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) word |= (uint32_t)(uint8_t)mxfp4_doubled(first + i) << 8 * i;
    return word;
}

struct mxfp4_weights : quantised_weights<block_mxfp4, 1> {
    DEVICE uint4 levels() {
        return make_uint4(mxfp4_word(0), mxfp4_word(4), mxfp4_word(8), mxfp4_word(12));
    }

    template <uint32_t ALIGN>
    DEVICE auto load(reader<ALIGN> at, const block *from, uint32_t, const lookup_tables &) {
        nibble_unit<mxfp4_weights> unit;
        uint8_t exponent;
        unit.nibbles = read_headed_words<16>(at, &from->exponent, &exponent);
        unit.d = mxfp4_scale(exponent);
        return unit;
    }
};
