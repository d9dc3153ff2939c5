/* What the backends share of a peak_op, which they take a slice at a time. */
#pragma once

#include "kernels/arithmetic.h"

enum { PEAK_SLICE = 4096 };

struct slice_peak {
    float logit;
    float total; /* of the slice's weights beside that logit */
    uint32_t id;
};

PORTABLE float peak_key(float logit) {
    return fmaxf(logit, -INFINITY);
}

/* Infinite peaks too have the weight 1. */
PORTABLE float weight_beside(float key, float peak) {
    return key == peak ? 1.0f : expf(key - peak);
}
