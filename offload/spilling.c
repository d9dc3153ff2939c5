/* Keeps the main card within the system's budget. Beyond it, the system would choose what to page
 * out, and that may be the weights that every token reads.
 *
 * Invariants:
 *  (1) A slab that is given back has no memory, and all its slots are withdrawn.
 *  (2) Each size class keeps its first slab, which a prompt may borrow, and room beside it for the
 *      spare slots and one token's experts. */
#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"
#include "machine/devices.h"
#include "offload/state.h"
#include "offload/transfer/loan.h"

/* A slab is taken again once there has been room for two for so many turns. */
enum { CALM_TURNS = 8 };

/* Only the calling thread changes these slabs, so it reads them without the lock. */

static struct slab *next_to_give(const struct slabs *slabs) {
    for (uint32_t i = slabs->count; i-- > 0;) {
        struct slab *slab = &slabs->list[i];
        const struct slab *first = &slabs->list[slab->pool];
        uint32_t kept = first->first_slot + first->slots + 2 * slabs->catalog->top_k;
        if (!slab->given_back && slab->first_slot >= kept) return slab;
    }
    return NULL;
}

static struct slab *next_to_take(const struct slabs *slabs) {
    for (uint32_t i = 0; i < slabs->count; i++)
        if (slabs->list[i].given_back) return &slabs->list[i];
    return NULL;
}

static ds4p_status give_back(ds4p_pager *pager, struct slab *slab, ds4p_error *error) {
    pager_begin_sweep(pager); /* or the fill would never let the mover settle */
    mover_lock(&pager->mover);
    ds4p_status status = loan_withdraw(&pager->mover, slab_slots(slab), error);
    slab->given_back = status == DS4P_OK;
    mover_unlock(&pager->mover);
    pager_end_sweep(pager);
    if (status == DS4P_OK) slabs_free_one(&pager->slabs[STORE_MAIN], slab);
    return status;
}

/* Takes what it frees off `usage`. The system's own count may lag. */
static ds4p_status shrink(ds4p_pager *pager, struct device_usage *usage, ds4p_error *error) {
    for (struct slab *slab;
         usage->excess_bytes && (slab = next_to_give(&pager->slabs[STORE_MAIN]));) {
        TRY(fallback_take(&pager->fallbacks, FALLBACK_LESS_VRAM, error,
                          "the system now allows only %s of %s",
                          format_size(usage->budget_bytes).text, pager->device->info.id));
        TRY(give_back(pager, slab, error));
        usage->excess_bytes = less(usage->excess_bytes, slab_bytes(slab));
        usage->spilled_bytes = less(usage->spilled_bytes, slab_bytes(slab));
    }
    return DS4P_OK;
}

/* If the memory is refused, the slab stays as it was announced to be. */
static void grow(ds4p_pager *pager, uint64_t free_bytes) {
    struct slabs *slabs = &pager->slabs[STORE_MAIN];
    struct slab *slab = next_to_take(slabs);
    bool has_room = slab && free_bytes >= 2 * slab_bytes(slab);
    pager->calm_turns = has_room ? pager->calm_turns + 1 : 0;
    if (pager->calm_turns < CALM_TURNS) return;
    pager->calm_turns = 0;
    for (; slab && free_bytes >= 2 * slab_bytes(slab); slab = next_to_take(slabs)) {
        if (slabs_allocate_one(slabs, slab, NULL) != DS4P_OK) return;
        free_bytes -= slab_bytes(slab);
        mover_lock(&pager->mover);
        slab->given_back = false;
        residency_reinstate(&pager->residency, DS4P_TIER_VRAM, slab_slots(slab));
        fill_again(&pager->fill);
        mover_unlock(&pager->mover);
    }
}

static bool is_between_passes(ds4p_pager *pager) {
    mover_lock(&pager->mover);
    bool is_idle = !pager->lending.open_leases && !pager->residency.sweeping;
    mover_unlock(&pager->mover);
    return is_idle;
}

ds4p_status pager_heed_budget(ds4p_pager *pager, ds4p_error *error) {
    for (uint32_t card = 0; card < pager->residency.cards; card++) {
        const struct slabs *slabs = &pager->slabs[store_of_card(card)];
        struct device *device = slabs->device;
        struct device_usage usage;
        /* A card that fails here does so again in the pass, which knows what to do. */
        if (!device->info.budget_bytes || pager_has_dropped(pager, card) ||
            device->backend->usage(device, &usage))
            continue;
        if (slabs_follow_budget(slabs)) {
            if (!is_between_passes(pager)) continue;
            TRY(shrink(pager, &usage, error));
            grow(pager, usage.free_bytes);
        }
        TRY(device_declare_spill(device, &usage, &pager->fallbacks, error));
    }
    return DS4P_OK;
}
