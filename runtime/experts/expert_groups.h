/* Turns a layer's routing, token by token, into the work of each expert. */
#pragma once

#include "runtime/network/network.h"

struct expert_groups {
    const uint32_t *chosen; /* what they were made from */
    uint32_t count;
    uint32_t ids[ROUTE_MAX_EXPERTS]; /* distinct, in order of first use */
    /* By expert id: its uses are uses[first] onward. */
    uint32_t first[ROUTE_MAX_EXPERTS], use_count[ROUTE_MAX_EXPERTS];
    uint32_t *uses;
    bool in_order; /* uses[i] is i, as for a single token, so kernels need not be sent the list */
};

/* `chosen` has an expert id for each use. `groups->uses` must have room for as many. */
void expert_groups_make(struct expert_groups *groups, const uint32_t *chosen, uint32_t use_count,
                        uint32_t experts);

/* The work of one of their experts, which is of this layer. */
struct expert_job expert_groups_job(const struct expert_groups *groups,
                                    const struct moe_layer *layer, const ds4p_expert *expert);

static inline bool ids_contain(const uint32_t *ids, uint32_t count, uint32_t id) {
    for (uint32_t i = 0; i < count; i++)
        if (ids[i] == id) return true;
    return false;
}
