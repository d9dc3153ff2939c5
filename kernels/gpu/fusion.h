/* What a launch of single-row products can do besides, for the operations on either side of them
 * in a chain. chain.hip finds these, and product_fused.hip does them. */
#pragma once

#include "kernels/gpu/deepseek4_mix.h"
#include "kernels/gpu/product.h"

enum {
    FUSED_MAX_COLS = NORM_THREADS * OCTET_VALUES,
    FUSED_MAX_EXPERTS = 512,
    FUSED_MAX_ROUTES = 2
};

/* Every block makes its own copy of an input that is not yet there, of up to FUSED_MAX_COLS. */
enum fused_input { INPUT_READ, INPUT_NORMED, INPUT_MIXED };

struct fusion {
    fused_input input;
    rms_norm_op norm; /* for INPUT_NORMED; not in place */

    /* For INPUT_MIXED, the gate of this. Or, if `merges`, its merge, of the only part's output. */
    v4_mix_op mix;
    v4_mix::partial_sums sums;
    uint32_t merges;

    /* Made by the last block to finish the first `router_parts` parts. Only the first may have a
     * move, which is of the input. */
    uint32_t route_count, router_parts;
    route_op routes[FUSED_MAX_ROUTES];

    /* Has nothing to do with the products, and gets blocks of its own; unless it has no tokens. */
    v4_store_op store;
};

/* Whether a fused launch has loops for the batch's types. */
bool suits_fused_kernel(const batch &work);
device_fault multiply_fused(const queue &on, batch &work, const fusion &with);
