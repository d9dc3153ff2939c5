/* The inputs of products under matrix arithmetic, rounded to halves by a launch of their own. */
#pragma once

#include "kernels/gpu/product.h"

/* Quantised and planar weights are expanded this much too large, to keep them normal as halves. */
constexpr float GAIN = 16;

/* Stretch s of the input is scales[s] times its halves, which zeros pad to `stride`. */
struct half_inputs {
    uint16_t *halves;
    float *scales;
    uint32_t stride;
};

/* No kernel's step is longer than this. */
constexpr uint32_t HALVES_PADDING = 256;

/* Of the columns within each run of 128. */
enum column_order {
    RISING_ORDER,
    HELD_ORDER,   /* see tile/held.h */
    SLICED_ORDER, /* the same, after octet i of unit j has changed places with octet j of unit i */
};

/* Rounds the batch's inputs into `scratch`, which `to` then describes. */
device_fault halve_inputs(const queue &on, batch work, column_order order, void *scratch,
                          half_inputs &to);
