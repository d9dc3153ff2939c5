/* Ordered lists of experts, one for each pool. An expert is in at most one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NO_KEY UINT32_MAX

struct key_lists {
    uint32_t keys, pools;
    struct key_link {
        uint32_t previous, next;
    } *links; /* each expert's, then each list's head */
};

bool key_lists_init(struct key_lists *lists, uint32_t keys, uint32_t pools);
void key_lists_free(struct key_lists *lists);

bool key_lists_hold(const struct key_lists *lists, uint32_t key);
void key_lists_prepend(struct key_lists *lists, uint32_t pool, uint32_t key);
void key_lists_append(struct key_lists *lists, uint32_t pool, uint32_t key);
void key_lists_remove(struct key_lists *lists, uint32_t key);

/* The first expert for which `pinned` is false, or NO_KEY. */
uint32_t key_lists_first(const struct key_lists *lists, uint32_t pool, const bool *pinned);

/* Walks every list in turn: the first follows NO_KEY, and NO_KEY follows the last. */
uint32_t key_lists_after(const struct key_lists *lists, uint32_t key);
