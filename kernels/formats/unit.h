/* What every quantised format is defined in terms of. See docs/arithmetic.md.
 *
 * A format's header gives its block as GGUF stores it, little-endian, and NAME_unit(), which
 * unpacks unit `index` of a run of blocks. Dequantising and the reference product both use it. */
#pragma once

#include "kernels/formats/floats.h"

enum {
    SUPER_UNITS = 8, /* in a block of the K and IQ formats */
    SUPER_VALUES = SUPER_UNITS * UNIT_VALUES,
};

/* Weight i is d * w[i] - m * b[i]. Formats without a minimum leave m and b alone. */
struct unit {
    float d, m;
    int16_t w[UNIT_VALUES], b[UNIT_VALUES];
};

/* Field `index` of a byte cut into fields of `width` bits, lowest first. */
PORTABLE int bit_field(uint8_t byte, uint32_t index, uint32_t width) {
    return byte >> (index * width) & ((1 << width) - 1);
}
