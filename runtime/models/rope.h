/* The frequencies of rotary position embedding, plain or stretched to a longer context. */
#pragma once

#include "runtime/network/binder.h"

enum rope_scaling { ROPE_UNSCALED, ROPE_LINEAR, ROPE_YARN };

struct rope {
    uint32_t size; /* values that are rotated */
    float base;
    enum rope_scaling scaling;
    float factor;
    uint32_t original_context;
    float beta_fast, beta_slow;
    bool exact_yarn; /* the ends of its ramp are not rounded to whole pairs */
    uint32_t stride; /* unless zero, positions are counted in steps of so many tokens */
};

/* Takes the scaling from the file's rope.scaling keys. */
struct rope rope_read(struct binder *binder, uint32_t size, float base);

/* Binds the size / 2 frequencies. */
void rope_bind(struct binder *binder, const struct rope *rope, const float **frequencies);

/* The factor by which YaRN lengthens queries and keys, in the families that do so; else 1. */
float rope_magnitude(const struct rope *rope);
