#include "offload/policy/ranking.h"

#include <math.h>
#include <stdlib.h>

bool ranking_init(struct ranking *ranking, const struct policy_shape *shape, const float *values) {
    size_t keys = (size_t)shape->layers * shape->experts;
    *ranking = (struct ranking){.experts = shape->experts,
                                .values = values,
                                .bonus = calloc(keys, sizeof *ranking->bonus),
                                .ranks = calloc(shape->layers, sizeof *ranking->ranks)};
    if (!ranking->bonus || !ranking->ranks) return false;
    for (size_t key = 0; key < keys; key++) ranking->bonus[key] = INFINITY;
    return true;
}

void ranking_free(struct ranking *ranking) {
    free(ranking->bonus);
    free(ranking->ranks);
}

void ranking_put(struct ranking *ranking, uint32_t key, float bonus) {
    struct layer_rank *rank = &ranking->ranks[key / ranking->experts];
    ranking->bonus[key] = bonus;
    if (!rank->known) return;
    if (rank->least == key || rank->least == NO_KEY ||
        ranking_value(ranking, key) <= ranking_value(ranking, rank->least))
        rank->known = false;
}

void ranking_remove(struct ranking *ranking, uint32_t key) {
    ranking_put(ranking, key, INFINITY);
}

static float lesser(float a, float b) {
    return a < b ? a : b;
}

/* Each lane keeps the least of every LANES-th value, which compilers vectorise. */
static uint32_t search(const struct ranking *ranking, uint32_t layer) {
    enum { LANES = 16 };
    size_t first = (size_t)layer * ranking->experts, count = ranking->experts, id = 0;
    const float *values = ranking->values + first, *bonus = ranking->bonus + first;
    float least[LANES];
    for (size_t lane = 0; lane < LANES; lane++) least[lane] = INFINITY;
    for (; id + LANES <= count; id += LANES)
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            least[lane] = lesser(values[id + lane] + bonus[id + lane], least[lane]);
    for (; id < count; id++) least[id % LANES] = lesser(values[id] + bonus[id], least[id % LANES]);
    size_t best = 0;
    for (size_t lane = 1; lane < LANES; lane++) best = least[lane] < least[best] ? lane : best;
    if (least[best] == INFINITY) return NO_KEY;
    for (id = best; values[id] + bonus[id] != least[best];) id += LANES;
    return first + id;
}

static uint32_t search_unpinned(const struct ranking *ranking, uint32_t layer, const bool *pinned) {
    float least = INFINITY;
    uint32_t found = NO_KEY, first = layer * ranking->experts;
    for (uint32_t key = first; key < first + ranking->experts; key++) {
        if (ranking_value(ranking, key) >= least || pinned[key]) continue;
        least = ranking_value(ranking, key);
        found = key;
    }
    return found;
}

uint32_t ranking_search(struct ranking *ranking, uint32_t layer, const bool *pinned) {
    struct layer_rank *rank = &ranking->ranks[layer];
    if (!rank->known) *rank = (struct layer_rank){true, search(ranking, layer)};
    if (rank->least == NO_KEY || !pinned[rank->least]) return rank->least;
    return search_unpinned(ranking, layer, pinned);
}
