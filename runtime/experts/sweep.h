/* Schedules the experts of a prompt, which wants more of them than one lease can hold. */
#pragma once

#include "runtime/experts/expert_groups.h"
#include "runtime/network/step.h"

enum { SWEEP_MAX_LEASES = 80 };

/* A layer's experts that are yet to be leased: those in VRAM, then in RAM, then on disk. */
struct backlog {
    uint32_t layer, next, count;
    uint32_t ids[ROUTE_MAX_EXPERTS];
    bool resident[ROUTE_MAX_EXPERTS]; /* by id */
};

struct sweep {
    const struct network *network;
    ds4p_pager *pager;

    /* From sweep_begin() to sweep_end(). */
    bool active, may_stream;
    uint32_t layers;    /* that this chunk runs */
    size_t tokens_left; /* in this chunk and the later ones */
    /* Of the layers so far: the experts that they have, and those that some token chose. */
    uint64_t offered, chosen;

    bool streaming; /* `following` is the whole of the next layer */
    struct backlog current, following;

    /* A ring of open leases, the oldest first. The first `current_leases` are this layer's. */
    struct turn {
        ds4p_lease *lease;
        uint32_t misses;
    } turns[SWEEP_MAX_LEASES];
    uint32_t first, leases, current_leases, misses;
};

/* Before the first chunk of a prompt that is too long to be evaluated as decoding is. */
void sweep_begin(struct sweep *sweep, size_t tokens, bool may_stream);

/* Before each of its chunks, so that the first layer loads while the embeddings are looked up. */
void sweep_start_chunk(struct sweep *sweep, struct step *step);

/* Queues `op` for all the experts in `groups`. */
void sweep_run_layer(struct sweep *sweep, struct step *step, uint32_t layer,
                     const struct expert_groups *groups, struct op *op);

/* However the prompt ended. */
void sweep_end(struct sweep *sweep, struct stream *stream);
