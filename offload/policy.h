/* Which expert gives way. Each tier has its own instance of a policy, which sees keys and nothing
 * else: no slot, device, file or clock. The experts of one pool are all the same size. */
#pragma once

#include "ds4pager/pager.h"
#include "offload/key_lists.h"

struct policy {
    const char *name;
    void *(*create)(uint32_t keys, uint32_t pools);
    void (*destroy)(void *state);
    /* An expert becomes, or stops being, a possible victim. A `cold` one has shown no promise. */
    void (*enter)(void *state, uint32_t pool, uint32_t key, bool cold);
    void (*leave)(void *state, uint32_t pool, uint32_t key);
    /* Decoding used this expert, whether or not it has entered. */
    void (*use)(void *state, uint32_t pool, uint32_t key);
    /* The least valuable of those for which `pinned` is false, or NO_KEY. */
    uint32_t (*victim)(void *state, uint32_t pool, const bool *pinned);
    /* Whether an expert that need not enter is worth more than the victim. */
    bool (*admits)(void *state, uint32_t key, uint32_t victim);
};

extern const struct policy lru_policy;

/* NULL and "auto" name the default. */
ds4p_status policy_find(const char *name, const struct policy **policy, ds4p_error *error);
