/* Turns each tier's budget into slots of each size class. */
#pragma once

#include "offload/catalog.h"

/* The tiers that have slots, indexed by ds4p_tier. */
enum { TIERS = 2 };

struct budget {
    ds4p_pager_plan plan;
    uint32_t *slots[TIERS]; /* by size class */
};

/* Free it even if this fails. The plan's least and full figures are filled in regardless. */
ds4p_status budget_init(struct budget *budget, const struct catalog *catalog,
                        const ds4p_pager_options *options, ds4p_error *error);
void budget_free(struct budget *budget);

static inline const ds4p_tier_plan *budget_of(const struct budget *budget, ds4p_tier tier) {
    return tier == DS4P_TIER_VRAM ? &budget->plan.vram : &budget->plan.ram;
}
