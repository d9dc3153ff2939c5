#include "offload/policy/belady.h"

#include "offload/policy/ranking.h"

#include <stdlib.h>

/* Floats count exactly up to here. */
enum { HORIZON = 1 << 24 };

struct belady {
    struct policy_shape shape;
    float *nearness; /* by key: tokens from its next use to the horizon */
    struct ranking ranking;
};

static void destroy(void *state) {
    struct belady *belady = state;
    ranking_free(&belady->ranking);
    free(belady->nearness);
    free(belady);
}

static void *create(const struct policy_shape *shape, ds4p_tier tier, void *first) {
    (void)tier, (void)first;
    struct belady *belady = calloc(1, sizeof *belady);
    if (!belady) return NULL;
    belady->shape = *shape;
    belady->nearness = calloc((size_t)shape->layers * shape->experts, sizeof *belady->nearness);
    if (belady->nearness && ranking_init(&belady->ranking, shape, belady->nearness)) return belady;
    destroy(belady);
    return NULL;
}

void belady_foretell(void *state, uint32_t key, uint32_t token) {
    struct belady *belady = state;
    belady->nearness[key] = token < HORIZON ? (float)(HORIZON - token) : 0;
    ranking_touch(&belady->ranking, key / belady->shape.experts);
}

static void enter(void *state, uint32_t pool, uint32_t key, bool cold) {
    (void)pool, (void)cold;
    ranking_put(&((struct belady *)state)->ranking, key, 0);
}

static void leave(void *state, uint32_t pool, uint32_t key) {
    (void)pool;
    ranking_remove(&((struct belady *)state)->ranking, key);
}

static void use(void *state, uint32_t pool, uint32_t key, uint64_t token) {
    (void)state, (void)pool, (void)key, (void)token;
}

/* Within a token, the earlier layer is the nearer. */
static double worth(void *state, uint32_t key) {
    const struct belady *belady = state;
    uint32_t layer = key / belady->shape.experts;
    double nearness = belady->nearness[key];
    return nearness > 0 ? nearness - (double)layer / belady->shape.layers : 0;
}

static uint32_t victim(void *state, uint32_t pool, const bool *pinned) {
    struct belady *belady = state;
    uint32_t chosen = NO_KEY;
    for (uint32_t layer = 0; layer < belady->shape.layers; layer++) {
        if (belady->shape.pool_of_layer[layer] != pool) continue;
        uint32_t key = ranking_least(&belady->ranking, layer, pinned);
        if (key != NO_KEY &&
            (chosen == NO_KEY || belady->nearness[key] <= belady->nearness[chosen]))
            chosen = key;
    }
    return chosen;
}

static bool admits(void *state, uint32_t key, uint32_t loser) {
    return worth(state, key) > worth(state, loser);
}

const struct policy belady_policy = {.name = "belady",
                                     .create = create,
                                     .destroy = destroy,
                                     .enter = enter,
                                     .leave = leave,
                                     .use = use,
                                     .worth = worth,
                                     .victim = victim,
                                     .admits = admits};
