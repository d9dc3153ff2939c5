/* Which expert gives way. Each store has its own instance of a policy, which sees keys and nothing
 * else: no slot, device, file or clock. The experts of one pool are all the same size. */
#pragma once

#include "ds4pager/pager.h"
#include "offload/policy/key_lists.h"

struct policy_shape {
    uint32_t layers, experts, top_k, pools;
    const uint32_t *pool_of_layer; /* outlives the policy */
    uint32_t draft_layers; /* the last ones, which a token may use many times or not at all */
};

struct policy {
    const char *name;
    /* `first` is the main card's instance, or NULL for that one. All must be told of the same uses,
     * that one first, so that they can share what they learn. */
    void *(*create)(const struct policy_shape *shape, ds4p_tier tier, void *first);
    void (*destroy)(void *state);
    /* An expert becomes, or stops being, a possible victim. A `cold` one has shown no promise. */
    void (*enter)(void *state, uint32_t pool, uint32_t key, bool cold);
    void (*leave)(void *state, uint32_t pool, uint32_t key);
    /* A token used this expert, whether or not it has entered. Tokens are numbered from 1. For one
     * key the number never goes back; across keys it may, as a prompt is met layer by layer. */
    void (*use)(void *state, uint32_t pool, uint32_t key, uint64_t token);
    /* For comparing any two experts at one moment: the higher should stay. 0 if it is unknown. */
    double (*worth)(void *state, uint32_t key);
    /* The least valuable of those for which `pinned` is false, or NO_KEY. */
    uint32_t (*victim)(void *state, uint32_t pool, const bool *pinned);
    /* Whether an expert that need not enter is worth more than the victim, and its copy. */
    bool (*admits)(void *state, uint32_t key, uint32_t victim);

    /* Optional. Before anything has entered: this share of earlier runs' tokens used the expert. */
    void (*expect)(void *state, uint32_t key, float chance);
    /* Optional, and told to the first instance alone. The expert may prove to have been used by the
     * token after the one in hand, whose use of its layer is told next. */
    void (*shelter)(void *state, uint32_t key);
    /* For a policy that keeps each pool in order, the first to give way first. Entering them again
     * in that order restores it. */
    const struct key_lists *(*order)(void *state);
};

extern const struct policy forecast_policy, lru_policy;

#define POLICY_NAMES "auto, forecast or lru"

/* NULL and "auto" name the default. */
ds4p_status policy_find(const char *name, const struct policy **policy, ds4p_error *error);
