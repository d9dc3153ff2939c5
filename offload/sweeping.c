#include "offload/sweeping.h"

#include "offload/state.h"

void pager_begin_sweep(ds4p_pager *pager) {
    pthread_mutex_lock(&pager->mover.lock);
    residency_begin_sweep(&pager->residency);
    pthread_mutex_unlock(&pager->mover.lock);
}

void pager_end_sweep(ds4p_pager *pager) {
    pthread_mutex_lock(&pager->mover.lock);
    seeding_finish(&pager->seeding);
    residency_end_sweep(&pager->residency);
    pthread_cond_broadcast(&pager->mover.changed); /* for the fill */
    pthread_mutex_unlock(&pager->mover.lock);
}

uint32_t pager_vram_capacity(ds4p_pager *pager, uint32_t layer) {
    return residency_capacity(&pager->residency, DS4P_TIER_VRAM,
                              pager->catalog.class_of_layer[layer]);
}

bool pager_read_ahead(ds4p_pager *pager, uint32_t layer, const uint32_t *ids, uint32_t count) {
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    uint32_t done = 0, active = mover->active;
    for (; done < count && mover_reserve(mover, 1, NULL) == DS4P_OK; done++) {
        uint32_t key = layer * pager->catalog.experts + (ids ? ids[done] : done);
        if (!residency_read_ahead(&pager->residency, key, &pager->moves)) break;
        mover_submit(mover, &pager->moves);
    }
    if (mover->active != active) mover_advance(mover);
    pthread_mutex_unlock(&mover->lock);
    return done == count;
}

void pager_seed(ds4p_pager *pager, const struct seeds *seeds) {
    pthread_mutex_lock(&pager->mover.lock);
    seeding_sow(&pager->seeding, seeds);
    pthread_mutex_unlock(&pager->mover.lock);
}

void pager_leave_layer(ds4p_pager *pager, uint32_t layer) {
    pthread_mutex_lock(&pager->mover.lock);
    residency_leave_layer(&pager->residency, layer);
    pthread_mutex_unlock(&pager->mover.lock);
}
