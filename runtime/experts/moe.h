/* The mixture-of-experts step, where the model meets the pager. See step_moe() in step.h. */
#pragma once

#include "runtime/experts/expert_groups.h"
#include "runtime/experts/lookahead.h"
#include "runtime/experts/remote_experts.h"
#include "runtime/experts/sweep.h"

struct moe {
    const struct network *network;
    ds4p_pager *pager;
    struct event *routed; /* the router's choice, and its input, have reached shared memory */
    struct host_experts host;
    struct lookahead lookahead;
    struct sweep sweep;

    /* Device memory. */
    float *logits, *weights, *rows, *shared_rows, *shared_gates;
    uint32_t *uses;

    /* Shared memory. */
    uint32_t *chosen;
    uint32_t *forced; /* [layers][batch][top_k] */
    size_t forced_stride;
    uint32_t replayed_from; /* the first layer whose routing the caller gave */

    /* The layer in hand; the arrays follow groups.ids. */
    const struct moe_layer *layer;
    struct expert_groups groups;
    struct standing standings[ROUTE_MAX_EXPERTS];
    bool on_host[ROUTE_MAX_EXPERTS];
};

/* Device memory is for `batch` tokens. Shared memory is for `largest_batch`, and so never moves. */
void moe_lay_out(struct moe *moe, const struct network *network, uint32_t batch,
                 uint32_t largest_batch, struct arena *device, struct arena *shared);

/* Before a step's first layer. `routing` and `routing_layers` are as in ds4p_batch. */
void moe_begin(struct step *step, const uint32_t *routing, uint32_t routing_layers);

/* The layer's choice, [tokens][top_k], if the router does not make it; else NULL. */
uint32_t *moe_forced_choice(const struct moe *moe, uint32_t layer);

/* Whether the step's experts may be computed away from the main card. */
bool moe_computes_anywhere(const struct step *step);

/* Waits for the experts that queued kernels need, so that the wait is not taken for their work. */
void moe_await_copies(struct step *step);

/* The work of one of the experts in moe->groups. */
struct expert_job moe_job(const struct moe *moe, const ds4p_expert *expert);
