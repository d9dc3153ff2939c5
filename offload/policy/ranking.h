/* Finds, layer by layer, the resident with the least value, for policies whose values keep
 * changing. A layer is searched again only after a change, and the search vectorises. */
#pragma once

#include "offload/policy/policy.h"

struct ranking {
    uint32_t experts;
    const float *values; /* by key; finite */
    float *bonus;        /* by key: added to its value; infinite if it is not resident */
    struct layer_rank {
        bool known;
        uint32_t least; /* a key, or NO_KEY */
    } *ranks;
};

/* Keeps `values`. Free it even if this fails. */
bool ranking_init(struct ranking *ranking, const struct policy_shape *shape, const float *values);
void ranking_free(struct ranking *ranking);

/* Makes an expert resident, or changes its bonus. */
void ranking_put(struct ranking *ranking, uint32_t key, float bonus);
void ranking_remove(struct ranking *ranking, uint32_t key);

/* Some of the layer's values have changed. */
static inline void ranking_touch(struct ranking *ranking, uint32_t layer) {
    ranking->ranks[layer].known = false;
}

static inline float ranking_value(const struct ranking *ranking, uint32_t key) {
    return ranking->values[key] + ranking->bonus[key];
}

uint32_t ranking_search(struct ranking *ranking, uint32_t layer, const bool *pinned);

/* The layer's least among those for which `pinned` is false, or NO_KEY. */
static inline uint32_t ranking_least(struct ranking *ranking, uint32_t layer, const bool *pinned) {
    struct layer_rank rank = ranking->ranks[layer];
    if (rank.known && (rank.least == NO_KEY || !pinned[rank.least])) return rank.least;
    return ranking_search(ranking, layer, pinned);
}
