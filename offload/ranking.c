#include "offload/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool ranking_init(struct ranking *ranking, const struct policy_shape *shape, const float *values) {
    size_t keys = (size_t)shape->layers * shape->experts;
    *ranking = (struct ranking){.layers = shape->layers,
                                .experts = shape->experts,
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

/* Floats that are not negative have the order of their bits, and compilers vectorise the search for
 * a least integer, but not for a least float. */
static int32_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint32_t search(const struct ranking *ranking, uint32_t layer) {
    enum { RUN = 32 };
    size_t first = (size_t)layer * ranking->experts, end = first + ranking->experts, at = end;
    int32_t least = bits_of(INFINITY);
    for (size_t run = first; run < end; run += RUN) {
        int32_t before = least;
        for (size_t key = run, stop = end - run < RUN ? end : run + RUN; key < stop; key++) {
            int32_t bits = bits_of(ranking->values[key] + ranking->bonus[key]);
            least = bits < least ? bits : least;
        }
        at = least < before ? run : at;
    }
    if (at == end) return NO_KEY;
    while (bits_of(ranking_value(ranking, at)) != least) at++;
    return at;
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
