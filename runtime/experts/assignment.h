/* Picks the misses of a layer that make up the share which steering gives the CPU. */
#pragma once

#include "runtime/experts/expert_groups.h"
#include "runtime/experts/steering.h"

/* Some of a layer's experts. The arrays follow `ids`. */
struct assignment {
    const uint32_t *ids;
    uint32_t count;
    struct standing standings[ROUTE_MAX_EXPERTS];
    struct conditions conditions;

    bool on_host[ROUTE_MAX_EXPERTS];
    uint32_t split_index; /* one of those on the host */
    double split;         /* as in struct cpu_share */
};

/* Finds where the experts are, and leaves them all to the cards. */
void assignment_survey(struct assignment *assignment, ds4p_pager *pager, uint32_t layer,
                       const uint32_t *ids, uint32_t count, bool any_card);

struct cpu_terms {
    double expert_bytes, splittable, backlog_seconds; /* as in struct layer_misses */
    double forced_split;                              /* or 0 */
    bool in_sweep; /* which admits nothing, and keeps the disk busy itself */
};

void assignment_share(struct assignment *assignment, const struct expert_groups *groups,
                      struct steering *steering, struct cpu_terms terms, double now);
