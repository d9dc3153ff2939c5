/* A layer's mixture of experts, where the model meets the pager. */
#pragma once

#include "runtime/experts/assignment.h"
#include "runtime/experts/choice.h"
#include "runtime/experts/lookahead.h"
#include "runtime/experts/resident_layers.h"
#include "runtime/experts/split_expert.h"
#include "runtime/experts/sweep.h"

/* ---- For architectures ---- */

/* Routes `x`, and starts the layer's experts on it. */
void step_start_experts(struct step *step, uint32_t layer, const float *x);

/* One of these two must follow, before anything else is queued. The first gives the operation that
 * sums the experts' rows into `out`, for the caller to fuse with another. */
struct combine_op step_finish_experts(struct step *step, float *out);
/* out += scale * that sum */
void step_add_experts(struct step *step, float *out, float scale);

/* ---- For the engine ---- */

/* An engine has one, for what it learns outlasts a step. Only moe.c, router.c and dispatch.c touch
 * its members, and give each part what it needs. One that is zeroed and laid out serves for dry
 * steps. */
struct moe {
    const struct network *network;
    ds4p_pager *pager;
    struct event *routed; /* the router's choice, and its input, have reached shared memory */
    struct forced_routing forced;
    struct remote_experts remote;
    struct split_expert split;
    struct resident_layers resident;
    struct lookahead lookahead;
    struct sweep sweep;

    /* Device memory. */
    float *logits, *weights, *rows, *shared_hidden, *shared_rows, *shared_gates;
    uint32_t *uses;

    uint32_t *chosen, *moved; /* shared memory */
    struct awaited awaited;

    /* The layer in hand. */
    uint32_t layer;
    struct op work; /* its operation on the main card */
    struct expert_groups groups;
    struct assignment assignment;
    ds4p_lease *lease;               /* whose kernels may still be running, or NULL */
    bool is_computed, is_unfinished; /* see resident_layers.h; and dispatch_finish() */
};

/* Of the layer in hand. */
static inline uint32_t moe_top_k(const struct moe *moe) {
    return moe->network->moe[moe->layer].top_k;
}

/* `moe` starts zeroed. Close it even if this fails. */
ds4p_status moe_open(struct moe *moe, struct device *device, ds4p_error *error);
void moe_close(struct moe *moe, struct device *device);

/* Device memory is for `batch` tokens. Shared memory is for `largest_batch`, and so never moves. */
void moe_lay_out(struct moe *moe, const struct network *network, uint32_t batch,
                 uint32_t largest_batch, struct arena *device, struct arena *shared);

/* Keeps its arguments. */
void moe_connect(struct moe *moe, ds4p_pager *pager, struct helper_card *helpers,
                 uint32_t helper_count);

/* `cpu` is the backend that computes misses in RAM, or NULL. */
void moe_tune(struct moe *moe, ds4p_prefetch prefetch, ds4p_switch cpu_experts, struct device *cpu);

/* Around a staggered pass: `later` works as `moe` is set to, and the two take turns with the CPU.
 */
void moe_pair(struct moe *moe, struct moe *later);
void moe_unpair(struct moe *moe);

/* Around the steps of a prompt that is too long to be evaluated as decoding is, however it ends. */
void moe_begin_sweep(struct moe *moe, size_t tokens);
void moe_end_sweep(struct moe *moe, struct stream *stream);

/* Before a step's first layer. `routing` and `routing_layers` are as in ds4p_batch. */
void moe_begin(struct step *step, const uint32_t *routing, uint32_t routing_layers);

/* After the step, however it has fared, once its stream has been waited for. */
void moe_end(struct step *step);

/* Waits for all that the step has queued, however it has fared. */
void moe_finish(struct step *step);

/* Gives the device the layer's list of uses, if it needs one. */
void moe_send_uses(struct step *step);

struct moe_counters {
    uint64_t cpu_experts, split_experts;                   /* since the last call */
    uint64_t right_guesses, wrong_guesses, missed_guesses; /* as in struct guesses */
    uint64_t tokens_prefetching;
    double cpu_bytes_per_second; /* 0 until it has been seen */
};

struct moe_counters moe_take_counters(struct moe *moe);

/* NULL unless guesses are being degraded. Any thread may read its settings. */
const struct degradation *moe_degradation(const struct moe *moe);
