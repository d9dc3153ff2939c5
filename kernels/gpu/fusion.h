/* What a launch of decoding's products can do besides, for the operations on either side of them
 * in a chain. chain.hip finds these, and the other files that include this one do them. */
#pragma once

#include "kernels/gpu/deepseek4_mix.h"
#include "kernels/gpu/type_sets.h"

enum {
    FUSED_MAX_COLS = NORM_THREADS * OCTET_VALUES,
    FUSED_MAX_EXPERTS = 512,
    FUSED_MAX_ROUTES = 2,
    FUSED_NORM_WARPS = 32
};

/* Those that files have outside their experts. Each costs time to compile. */
#define FUSED_TYPES(ROW)                                                                           \
    ROW(TYPE_F32, f32_weights)                                                                     \
    ROW(TYPE_F16, f16_weights)                                                                     \
    ROW(TYPE_BF16, bf16_weights)                                                                   \
    ROW(TYPE_Q8_0, q8_0_weights)                                                                   \
    ROW(TYPE_Q4_K, q4_k_weights)                                                                   \
    ROW(TYPE_Q5_K, q5_k_weights)                                                                   \
    ROW(TYPE_Q6_K, q6_k_weights)

struct fused_types : plain_set {
    static constexpr bool ALL_QUANTISED = false;

    template <typename Use>
    DEVICE void with(tensor_type type, Use use) {
        switch (type) {
#define ROW(id, weights)                                                                           \
    case id:                                                                                       \
        static_assert(weights::TABLE_WORDS == 0);                                                  \
        return use(weights());
            FUSED_TYPES(ROW)
#undef ROW
        default:
            return;
        }
    }
};

static inline bool has_fused_types(const batch &work) {
#define ROW(id, weights) , id
    return has_only(work FUSED_TYPES(ROW));
#undef ROW
}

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

device_fault multiply_fused(const queue &on, batch &work, const fusion &with);

/* For several tokens. There is no merge, and the routers' weights are floats. A norm has at most
 * FUSED_NORM_WARPS warps of octets in all. Of INPUT_MIXED only the gates are left to write. */
device_fault multiply_fused_rows(const queue &on, batch &work, const fusion &with);

/* Whether a gate, a product and a blend of the streams, each of the one before, can be one launch.
 */
bool is_stream_gate(const gate_op &gate, const batch &work, const stream_blend_op &blend);
device_fault launch_stream_gate(const queue &on, const gate_op &gate, const batch &work,
                                const stream_blend_op &blend);

/* For a merge whose `y` is the output of a combine that does not accumulate. */
device_fault launch_combined_merge(const queue &on, const combine_op &combine,
                                   const stream_merge_op &merge);
