/* Turns each store's budget into slots of each size class. */
#pragma once

#include "offload/cache/catalog.h"
#include "offload/cache/stores.h"

struct budget {
    ds4p_pager_plan plan;
    uint32_t cards;
    ds4p_tier_plan helpers[DS4P_MAX_HELPERS];
    uint32_t *slots[MAX_STORES]; /* by size class */
};

/* Free it even if this fails. The plan's least and full figures are filled in regardless. */
ds4p_status budget_init(struct budget *budget, const struct catalog *catalog,
                        const ds4p_pager_options *options, ds4p_error *error);
void budget_free(struct budget *budget);

/* Its budget is as in ds4p_pager_options. It takes no more than the earlier cards leave for it. */
ds4p_status budget_add_helper(struct budget *budget, const struct catalog *catalog, uint64_t bytes,
                              uint32_t slots, ds4p_error *error);

static inline uint32_t budget_stores(const struct budget *budget) {
    return budget->cards + 1;
}

static inline const ds4p_tier_plan *budget_of(const struct budget *budget, uint32_t store) {
    if (card_of_store(store)) return &budget->helpers[card_of_store(store) - 1];
    return store == STORE_MAIN ? &budget->plan.vram : &budget->plan.ram;
}
