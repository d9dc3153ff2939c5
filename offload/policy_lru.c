/* Least recently used: each pool's list runs from coldest to hottest. */
#include "offload/policy.h"

#include <stdlib.h>

static void *create(uint32_t keys, uint32_t pools) {
    struct key_lists *lists = malloc(sizeof *lists);
    if (lists && key_lists_init(lists, keys, pools)) return lists;
    free(lists);
    return NULL;
}

static void destroy(void *lists) {
    key_lists_free(lists);
    free(lists);
}

static void enter(void *lists, uint32_t pool, uint32_t key, bool cold) {
    (cold ? key_lists_prepend : key_lists_append)(lists, pool, key);
}

static void leave(void *lists, uint32_t pool, uint32_t key) {
    (void)pool;
    key_lists_remove(lists, key);
}

static void use(void *lists, uint32_t pool, uint32_t key) {
    if (!key_lists_hold(lists, key)) return;
    key_lists_remove(lists, key);
    key_lists_append(lists, pool, key);
}

static uint32_t victim(void *lists, uint32_t pool, const bool *pinned) {
    return key_lists_first(lists, pool, pinned);
}

static bool admits(void *lists, uint32_t key, uint32_t loser) {
    (void)lists, (void)key, (void)loser;
    return true;
}

const struct policy lru_policy = {"lru", create, destroy, enter, leave, use, victim, admits};
