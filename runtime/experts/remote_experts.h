/* Experts that are computed where they lie, away from the main card: by the CPU in RAM, and by
 * helper cards in their own VRAM. Their input and their output rows pass through the host. Decode
 * arithmetic gives the same bits everywhere, so the place affects only the time. */
#pragma once

#include "runtime/experts/helper_card.h"
#include "runtime/experts/steering.h"
#include "runtime/network/step.h"

struct remote_experts {
    struct device *cpu; /* a CPU backend, or NULL if that path is off */
    struct steering steering;
    struct helper_card *helpers;
    uint32_t helper_count;
    uint32_t top_k;
    /* Shared memory. */
    float *x, *rows;
    void *scratch;

    /* By place: the jobs that have been handed out and not yet started. */
    struct op pending[MAX_CARDS];
    uint32_t layer;
    double expert_bytes;
    uint64_t uses;     /* of this layer whose rows are in `rows`, as in combine_op */
    uint64_t computed; /* experts, by the CPU */
};

/* The other places are the helpers, by their numbers as cards. */
enum { PLACE_CPU = 0 };

void remote_experts_lay_out(struct remote_experts *remote, const struct network *network,
                            struct arena *shared);

/* Whether the step's experts may be computed away from the main card. */
static inline bool remote_experts_allowed(const struct remote_experts *remote,
                                          const struct step *step) {
    return (remote->cpu || remote->helper_count) && step->arithmetic == ARITHMETIC_DECODE &&
           step->tokens * remote->top_k <= EXPERTS_MAX_JOBS;
}

/* Before a layer's experts are handed out. `work` is its operation for the main card, and `uses`
 * the host's copy of its list of uses. */
void remote_experts_begin(struct remote_experts *remote, const struct network *network,
                          uint32_t layer, const struct op *work, const uint32_t *uses);

/* Fills `on_host` for the layer's experts. */
void remote_experts_assign(struct remote_experts *remote, const struct standing *standings,
                           uint32_t count, const struct conditions *conditions, double now,
                           bool *on_host);

void remote_experts_add(struct remote_experts *remote, uint32_t place, struct expert_job job);

/* Starts the jobs added to a place so far, once `x` has arrived. The CPU's are done on this thread
 * and the workers, before it returns. */
void remote_experts_start(struct remote_experts *remote, struct step *step, uint32_t place);

/* Waits for the helpers, however the step has fared. False if one has failed, and the lease will
 * hand its experts out again. */
bool remote_experts_collect(struct remote_experts *remote, struct step *step, ds4p_pager *pager,
                            ds4p_lease *lease);
