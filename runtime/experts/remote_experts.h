/* Experts that are computed where they lie, away from the main card: by the CPU in RAM, and by
 * helper cards in their own VRAM. Their input and their output rows pass through the host. Decode
 * arithmetic gives the same bits everywhere, so the place affects only the time. */
#pragma once

#include "runtime/experts/helper_card.h"
#include "runtime/experts/steering.h"
#include "runtime/network/step.h"

/* Operations that the CPU is given at once. */
enum { CPU_OPERATIONS = 4 };

struct remote_experts {
    struct device *cpu; /* a CPU backend, or NULL if that path is off */
    struct steering steering;
    struct helper_card *helpers;
    uint32_t helper_count;
    struct remote_experts *partner; /* the other group's, in a staggered pass */
    /* Shared memory. */
    float *x, *rows;
    uint8_t *use_marks;
    void *scratch;

    /* The layer in hand. */
    uint32_t layer;
    double expert_bytes;
    struct op work; /* its operation on the host, with no jobs */
    /* The uses whose rows are in `rows`, as in combine_op. */
    uint64_t host_uses;
    const uint8_t *on_host;

    /* Jobs that have been handed out and not yet started; for the CPU, not yet finished. */
    struct op for_helpers[DS4P_MAX_HELPERS], for_cpu[CPU_OPERATIONS];
    uint32_t cpu_operations;
    double cpu_work; /* in experts of one use */
    bool cpu_is_running;
    double cpu_ends_at; /* an estimate, while it is running */

    uint64_t computed, split; /* experts, by the CPU: whole, and in part */
};

/* The other places are the helpers, by their numbers as cards. */
enum { PLACE_CPU = 0 };

void remote_experts_lay_out(struct remote_experts *remote, const struct network *network,
                            uint32_t largest_batch, struct arena *shared);

/* Whether the step's experts may be computed away from the main card. */
static inline bool remote_experts_allowed(const struct remote_experts *remote,
                                          const struct step *step) {
    return (remote->cpu || remote->helper_count) && step->expert_arithmetic == ARITHMETIC_DECODE;
}

/* Whether they may be on any card. */
static inline bool remote_experts_on_any_card(const struct remote_experts *remote,
                                              const struct step *step) {
    for (uint32_t i = 0; i < remote->helper_count; i++)
        if (step->tokens > remote->helpers[i].most_tokens) return false;
    return remote_experts_allowed(remote, step);
}

/* Once a layer's choice has come. `work` is its operation for the main card, and `uses` the host's
 * copy of its list of uses. */
void remote_experts_begin(struct remote_experts *remote, const struct network *network,
                          uint32_t layer, const struct op *work, const uint32_t *uses);

void remote_experts_add(struct remote_experts *remote, struct step *step, uint32_t place,
                        struct expert_job job);

/* Gives the idle CPU its `share` of a split expert, before any other job. */
void remote_experts_add_rows(struct remote_experts *remote, const struct op *rows, double share);

/* Whether the other group of a staggered pass has done with the CPU, and roughly how long that will
 * take if not. */
bool remote_experts_cpu_is_free(const struct remote_experts *remote);
double remote_experts_cpu_backlog(const struct remote_experts *remote);

/* Starts the jobs added to a place so far, once `x` has arrived, and returns. */
void remote_experts_start(struct remote_experts *remote, struct step *step, uint32_t place);

/* Starts the CPU's jobs if they have not been, and helps with them until they are done. Call it
 * however the step has fared. */
void remote_experts_join_cpu(struct remote_experts *remote, struct step *step);

/* Waits for the helpers, however the step has fared. False if one has failed, and the lease will
 * hand its experts out again. */
bool remote_experts_collect(struct remote_experts *remote, struct step *step, ds4p_pager *pager,
                            ds4p_lease *lease);
