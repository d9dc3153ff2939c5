#include "offload/cache/budget.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"

#include <stdlib.h>

struct allowance {
    uint32_t store;
    const char *flag; /* messages go by it, since the device may have no VRAM */
    uint64_t bytes;   /* either may be 0, for not given */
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
        return fail(error, DS4P_INVALID, "the tier of %s has no budget. Give it bytes or slots.",
                    allowance->flag);
    const char *whose = card_of_store(allowance->store) ? " for a helper" : "";
    if (allowance->slots && allowance->slots < plan->least_slots)
        return fail(error, DS4P_NO_MEMORY,
                    "%s-slots %u is too few%s: this model needs at least %u. Raise %s-slots.",
                    allowance->flag, allowance->slots, whose, plan->least_slots, allowance->flag);
    if (allowance->bytes && allowance->bytes < plan->least_bytes)
        return fail(error, DS4P_NO_MEMORY,
                    "%s of experts is too little%s: this model needs at least %s, for %u slot%s. "
                    "Raise %s.",
                    format_size(allowance->bytes).text, whose, format_size(plan->least_bytes).text,
                    plan->least_slots, plural(plan->least_slots), allowance->flag);
    return DS4P_OK;
}

/* The most slots of a class that a store has use for. Each card may keep top_k of its own spare. */
static uint32_t most_slots(const struct budget *budget, const struct catalog *catalog,
                           uint32_t store, uint32_t pool) {
    uint32_t members = catalog->classes[pool].members, left = members, card = card_of_store(store);
    if (!card) return members;
    for (uint32_t earlier = 0; earlier < card; earlier++)
        left = less(left, budget->slots[store_of_card(earlier)][pool]);
    return smaller(members, left + (left ? card + 1 : 1) * catalog->top_k);
}

/* Of the classes that could use a slot within `room`, the one with the smallest share of its
 * experts; or class_count. */
static uint32_t neediest_class(const struct budget *budget, const struct catalog *catalog,
                               uint32_t store, uint64_t room) {
    const uint32_t *slots = budget->slots[store];
    const struct size_class *classes = catalog->classes;
    uint32_t none = catalog->class_count, best = none;
    for (uint32_t i = 0; i < catalog->class_count; i++) {
        if (slots[i] >= most_slots(budget, catalog, store, i) ||
            catalog_slot_bytes(catalog, tier_of_store(store), i) > room)
            continue;
        if (best == none ||
            (uint64_t)slots[i] * classes[best].members < (uint64_t)slots[best] * classes[i].members)
            best = i;
    }
    return best;
}

static ds4p_status share_out(struct budget *budget, const struct catalog *catalog,
                             const struct allowance *allowance, ds4p_tier_plan *plan,
                             ds4p_error *error) {
    TRY(check_allowance(allowance, plan, error));
    uint32_t *slots = budget->slots[allowance->store] = calloc(catalog->class_count, sizeof *slots);
    if (!slots) return fail_out_of_memory(error);
    for (uint32_t i = 0; i < catalog->class_count; i++) slots[i] = catalog->top_k;
    plan->slots = plan->least_slots;
    plan->bytes = plan->least_bytes;
    uint64_t most_bytes = allowance->bytes ? allowance->bytes : UINT64_MAX;
    while (plan->slots != allowance->slots) {
        uint32_t chosen =
            neediest_class(budget, catalog, allowance->store, most_bytes - plan->bytes);
        if (chosen == catalog->class_count) break;
        slots[chosen]++;
        plan->slots++;
        plan->bytes += catalog_slot_bytes(catalog, tier_of_store(allowance->store), chosen);
    }
    return DS4P_OK;
}

ds4p_status budget_init(struct budget *budget, const struct catalog *catalog,
                        const ds4p_pager_options *options, ds4p_error *error) {
    *budget = (struct budget){.plan = {.size = sizeof budget->plan}, .cards = 1};
    budget->plan.vram = measure_tier(catalog, DS4P_TIER_VRAM);
    budget->plan.ram = measure_tier(catalog, DS4P_TIER_RAM);
    struct allowance vram = {STORE_MAIN, "--vram", options->vram_bytes, options->vram_slots};
    struct allowance ram = {STORE_RAM, "--ram", options->ram_bytes, options->ram_slots};
    TRY(share_out(budget, catalog, &vram, &budget->plan.vram, error));
    return share_out(budget, catalog, &ram, &budget->plan.ram, error);
}

ds4p_status budget_add_helper(struct budget *budget, const struct catalog *catalog, uint64_t bytes,
                              uint32_t slots, ds4p_error *error) {
    if (budget->cards == MAX_CARDS)
        return fail(error, DS4P_INVALID, "there can be at most %d cards. Name fewer.", MAX_CARDS);
    if (catalog->banks.count)
        return fail(error, DS4P_UNSUPPORTED, "banks are on one card. Leave out the helpers.");
    ds4p_tier_plan *plan = &budget->helpers[budget->cards - 1];
    *plan = measure_tier(catalog, DS4P_TIER_VRAM);
    struct allowance allowance = {store_of_card(budget->cards++), "--vram", bytes, slots};
    return share_out(budget, catalog, &allowance, plan, error);
}

void budget_free(struct budget *budget) {
    for (int store = 0; store < MAX_STORES; store++) free(budget->slots[store]);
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
