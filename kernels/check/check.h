/* Checks a device's kernels against the scalar reference, on small made-up cases. */
#pragma once

#include "kernels/device.h"

/* Which of a device's switches gives a case another kernel. */
enum substitute { SUBSTITUTE_NONE, SUBSTITUTE_VECTORS, SUBSTITUTE_TILES };

struct check_result {
    char name[64]; /* "matmul Q4_K, decode" */
    enum substitute substitute;
    bool passed;
    char flaw[256]; /* unless it passed */
};

struct check_scope {
    uint64_t
        types;   /* a bit for each type of weights; those that cannot be multiplied are skipped */
    bool planar; /* whether a quick check includes planar weights */
    bool quick;  /* only a few cases, each of which has a substitute */
    void (*on_result)(void *user, const struct check_result *);
    void *user;
};

/* Fails only if it cannot begin. A kernel that cannot be launched is a result. */
device_fault check_kernels(struct device *device, const struct check_scope *scope);
