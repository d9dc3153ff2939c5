/* The CPU as a second path: it computes misses where they lie in RAM, while the bus carries the
 * rest. Decode arithmetic gives the same bits there, so the choice affects only the time. */
#pragma once

#include "runtime/steering.h"
#include "runtime/step.h"

struct host_experts {
    struct device *device; /* a CPU backend, or NULL if the path is off */
    struct steering steering;
    /* Shared memory. */
    float *x, *rows;
    void *scratch;

    struct op pending; /* the jobs that have been handed out and not yet computed */
    double expert_bytes;
    uint64_t uses;     /* of this layer, as in combine_op */
    uint64_t computed; /* experts, ever */
};

void host_experts_lay_out(struct host_experts *host, const struct network *network,
                          struct arena *shared);

/* Whether the step's misses may go to the CPU at all. */
bool host_experts_apply(const struct host_experts *host, const struct step *step, uint32_t top_k);

/* Fills `on_host` for a layer's experts. `work` is the layer's operation for the main device, and
 * `uses` the host's copy of its list of uses. */
void host_experts_assign(struct host_experts *host, const struct op *work, const uint32_t *uses,
                         const struct moe_layer *layer, const struct standing *standings,
                         uint32_t count, struct conditions conditions, double now, bool *on_host);

void host_experts_add(struct host_experts *host, struct expert_job job);

/* Computes the jobs added so far, on this thread and the workers. */
void host_experts_run(struct host_experts *host, struct step *step);
