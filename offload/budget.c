#include "offload/budget.h"

#include "offload/error.h"

#include <stdlib.h>

struct allowance {
    ds4p_tier tier;
    const char *name, *flag;
    uint64_t bytes; /* either may be 0, for not given */
    uint32_t slots;
};

static ds4p_tier_plan measure_tier(const struct catalog *catalog, ds4p_tier tier) {
    ds4p_tier_plan plan = {.least_slots = catalog->top_k * catalog->class_count};
    for (uint32_t i = 0; i < catalog->class_count; i++) {
        uint64_t slot_bytes = catalog_slot_bytes(catalog, tier, i);
        plan.least_bytes += slot_bytes * catalog->top_k;
        plan.full_bytes += slot_bytes * catalog->classes[i].members;
    }
    return plan;
}

static ds4p_status check_allowance(const struct allowance *allowance, const ds4p_tier_plan *plan,
                                   ds4p_error *error) {
    if (!allowance->bytes && !allowance->slots)
        return fail(error, DS4P_INVALID, "the %s tier has no budget. Give it bytes or slots.",
                    allowance->name);
    if (allowance->slots && allowance->slots < plan->least_slots)
        return fail(error, DS4P_NO_MEMORY,
                    "%u %s slots are too few: this model needs at least %u. Raise %s-slots.",
                    allowance->slots, allowance->name, plan->least_slots, allowance->flag);
    if (allowance->bytes && allowance->bytes < plan->least_bytes)
        return fail(error, DS4P_NO_MEMORY,
                    "%s of %s for experts is too little: this model needs at least %s, for %u "
                    "slots. Raise %s.",
                    size_text(allowance->bytes).text, allowance->name,
                    size_text(plan->least_bytes).text, plan->least_slots, allowance->flag);
    return DS4P_OK;
}

/* Of the classes that could use a slot within `room`, the one with the smallest share of its
 * experts; or class_count. */
static uint32_t neediest_class(const struct catalog *catalog, ds4p_tier tier, const uint32_t *slots,
                               uint64_t room) {
    const struct size_class *classes = catalog->classes;
    uint32_t none = catalog->class_count, best = none;
    for (uint32_t i = 0; i < catalog->class_count; i++) {
        if (slots[i] == classes[i].members || catalog_slot_bytes(catalog, tier, i) > room) continue;
        if (best == none ||
            (uint64_t)slots[i] * classes[best].members < (uint64_t)slots[best] * classes[i].members)
            best = i;
    }
    return best;
}

static ds4p_status share_out(const struct catalog *catalog, const struct allowance *allowance,
                             ds4p_tier_plan *plan, uint32_t **shares, ds4p_error *error) {
    TRY(check_allowance(allowance, plan, error));
    uint32_t *slots = *shares = calloc(catalog->class_count, sizeof *slots);
    if (!slots) return fail_out_of_memory(error);
    for (uint32_t i = 0; i < catalog->class_count; i++) slots[i] = catalog->top_k;
    plan->slots = plan->least_slots;
    plan->bytes = plan->least_bytes;
    uint64_t most_bytes = allowance->bytes ? allowance->bytes : UINT64_MAX;
    while (plan->slots != allowance->slots) {
        uint32_t chosen = neediest_class(catalog, allowance->tier, slots, most_bytes - plan->bytes);
        if (chosen == catalog->class_count) break;
        slots[chosen]++;
        plan->slots++;
        plan->bytes += catalog_slot_bytes(catalog, allowance->tier, chosen);
    }
    return DS4P_OK;
}

ds4p_status budget_init(struct budget *budget, const struct catalog *catalog,
                        const ds4p_pager_options *options, ds4p_error *error) {
    *budget = (struct budget){.plan = {.size = sizeof budget->plan}};
    budget->plan.vram = measure_tier(catalog, DS4P_TIER_VRAM);
    budget->plan.ram = measure_tier(catalog, DS4P_TIER_RAM);
    struct allowance vram = {DS4P_TIER_VRAM, "VRAM", "--vram", options->vram_bytes,
                             options->vram_slots};
    struct allowance ram = {DS4P_TIER_RAM, "RAM", "--ram", options->ram_bytes, options->ram_slots};
    TRY(share_out(catalog, &vram, &budget->plan.vram, &budget->slots[DS4P_TIER_VRAM], error));
    return share_out(catalog, &ram, &budget->plan.ram, &budget->slots[DS4P_TIER_RAM], error);
}

void budget_free(struct budget *budget) {
    for (int tier = 0; tier < TIERS; tier++) free(budget->slots[tier]);
}

ds4p_status ds4p_pager_make_plan(const ds4p_layout *layout, const ds4p_pager_options *options,
                                 ds4p_pager_plan *plan, ds4p_error *error) {
    ds4p_layout our_layout;
    ds4p_pager_options our_options;
    TRY(struct_import(&our_layout, sizeof our_layout, layout, error));
    TRY(struct_import(&our_options, sizeof our_options, options, error));
    TRY(struct_check(plan, error));
    struct catalog catalog;
    ds4p_status status = catalog_init(&catalog, &our_layout, error);
    if (status == DS4P_OK) {
        struct budget budget;
        status = budget_init(&budget, &catalog, &our_options, error);
        struct_export(plan, &budget.plan, sizeof budget.plan);
        budget_free(&budget);
    }
    catalog_free(&catalog);
    return status;
}
