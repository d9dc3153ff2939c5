/* Least recently used: each pool's list runs from coldest to hottest. */
#include "offload/policy/policy.h"

#include <stdlib.h>

struct lru {
    struct key_lists lists;
    uint64_t *used_by; /* by key: a token */
};

static void destroy(void *state) {
    struct lru *lru = state;
    key_lists_free(&lru->lists);
    free(lru->used_by);
    free(lru);
}

static void *create(const struct policy_shape *shape, ds4p_tier tier, void *first) {
    (void)tier, (void)first;
    uint32_t keys = shape->layers * shape->experts;
    struct lru *lru = calloc(1, sizeof *lru);
    if (!lru) return NULL;
    lru->used_by = calloc(keys, sizeof *lru->used_by);
    if (lru->used_by && key_lists_init(&lru->lists, keys, shape->pools)) return lru;
    destroy(lru);
    return NULL;
}

static void enter(void *state, uint32_t pool, uint32_t key, bool cold) {
    struct lru *lru = state;
    (cold ? key_lists_prepend : key_lists_append)(&lru->lists, pool, key);
}

static void leave(void *state, uint32_t pool, uint32_t key) {
    (void)pool;
    struct lru *lru = state;
    key_lists_remove(&lru->lists, key);
}

static void use(void *state, uint32_t pool, uint32_t key, uint64_t token) {
    struct lru *lru = state;
    lru->used_by[key] = token;
    if (!key_lists_hold(&lru->lists, key)) return;
    key_lists_remove(&lru->lists, key);
    key_lists_append(&lru->lists, pool, key);
}

static double worth(void *state, uint32_t key) {
    const struct lru *lru = state;
    return (double)lru->used_by[key];
}

static uint32_t victim(void *state, uint32_t pool, const bool *pinned) {
    const struct lru *lru = state;
    return key_lists_first(&lru->lists, pool, pinned);
}

static bool admits(void *state, uint32_t key, uint32_t loser) {
    (void)state, (void)key, (void)loser;
    return true;
}

static const struct key_lists *order(void *state) {
    return &((struct lru *)state)->lists;
}

const struct policy lru_policy = {.name = "lru",
                                  .create = create,
                                  .destroy = destroy,
                                  .enter = enter,
                                  .leave = leave,
                                  .use = use,
                                  .worth = worth,
                                  .victim = victim,
                                  .admits = admits,
                                  .order = order};
