/* Empties the cards and frees their slots, and takes them again. */
#include "base/error.h"
#include "offload/state.h"

#include <stdlib.h>
#include <string.h>

/* The mover looks through all that waits whenever one ends. */
enum { WRITE_BACKS_AT_ONCE = 64 };

bool pager_has_dropped(ds4p_pager *pager, uint32_t card) {
    mover_lock(&pager->mover);
    bool is_dropped = pager->residency.dropped[card];
    mover_unlock(&pager->mover);
    return is_dropped;
}

static ds4p_status fill_residents_first(ds4p_pager *pager, ds4p_error *error) {
    uint32_t keys = pager->catalog.total_experts, *order = pager->fill_order, first = 0, rest = 0;
    uint32_t *others = calloc(keys, sizeof *others);
    if (!others) return fail_out_of_memory(error);
    for (uint32_t i = 0; i < keys; i++)
        if (residency_ranks_on_a_card(&pager->residency, order[i]))
            order[first++] = order[i];
        else
            others[rest++] = order[i];
    memcpy(order + first, others, rest * sizeof *order);
    free(others);
    pager->fill.next = 0;
    return DS4P_OK;
}

static ds4p_status empty_cards(struct mover *mover, ds4p_error *error) {
    struct move list[MOVES_PER_EXPERT];
    struct moves moves = {list, 0};
    for (bool has_more = true; has_more;) {
        TRY(mover_reserve(mover, WRITE_BACKS_AT_ONCE, error));
        for (int i = 0; i < WRITE_BACKS_AT_ONCE &&
                        (has_more = residency_evict_coldest(mover->residency, &moves));
             i++)
            mover_submit(mover, &moves);
        mover_advance(mover);
        TRY(mover_settle(mover, error));
    }
    return DS4P_OK;
}

static void free_cards(ds4p_pager *pager) {
    for (uint32_t card = 0; card < pager->residency.cards; card++)
        slabs_free_vram(&pager->slabs[store_of_card(card)]);
}

ds4p_status pager_sleep(ds4p_pager *pager, ds4p_error *error) {
    pager_begin_sweep(pager); /* or the fill would never let the mover settle */
    mover_lock(&pager->mover);
    ds4p_status status = fill_residents_first(pager, error);
    if (status == DS4P_OK) status = empty_cards(&pager->mover, error);
    pager->residency.is_asleep = status == DS4P_OK;
    mover_unlock(&pager->mover);
    pager_end_sweep(pager);
    if (status == DS4P_OK) free_cards(pager);
    return status;
}

ds4p_status pager_wake(ds4p_pager *pager, ds4p_error *error) {
    for (uint32_t card = 0; card < pager->residency.cards; card++) {
        if (pager_has_dropped(pager, card)) continue;
        ds4p_status status = slabs_allocate_vram(&pager->slabs[store_of_card(card)], error);
        if (status != DS4P_OK) free_cards(pager);
        TRY(status);
    }
    mover_lock(&pager->mover);
    pager->residency.is_asleep = false;
    mover_unlock(&pager->mover);
    fill_start(&pager->fill);
    return DS4P_OK;
}
