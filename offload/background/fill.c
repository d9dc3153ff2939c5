#include "offload/background/fill.h"

#include "base/clock.h"
#include "base/error.h"
#include "offload/state.h"
#include "offload/trace/recorder.h"

#include <time.h>

/* Enough moves to keep the disk busy. More would only claim slots early. */
enum { FILL_WINDOW = 32 };

/* ---- Preparing RAM ---- */

static ds4p_status prepare_slab(ds4p_pager *pager, uint32_t index, ds4p_error *error) {
    return slabs_prepare(&pager->slabs[DS4P_TIER_RAM], index, pager->topology, &pager->fallbacks,
                         error);
}

void fill_prepare_slab(ds4p_pager *pager, uint32_t index) {
    pthread_mutex_unlock(&pager->mover.lock);
    ds4p_error error;
    ds4p_status status = prepare_slab(pager, index, &error);
    pthread_mutex_lock(&pager->mover.lock);
    if (status != DS4P_OK) pager->mover.broken = error;
}

static void *prepare_slabs(void *argument) {
    ds4p_pager *pager = argument;
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    while (!pager->fill.stopping && mover->ready_slabs < pager->slabs[DS4P_TIER_RAM].count) {
        fill_prepare_slab(pager, mover->ready_slabs);
        mover->ready_slabs++;
        mover_advance(mover);
    }
    pthread_mutex_unlock(&mover->lock);
    return NULL;
}

ds4p_status fill_prepare_ram(ds4p_pager *pager, ds4p_error *error) {
    TRY(prepare_slab(pager, 0, error));
    pthread_mutex_lock(&pager->mover.lock);
    pager->mover.ready_slabs = 1;
    pthread_mutex_unlock(&pager->mover.lock);
    if (pager->slabs[DS4P_TIER_RAM].count == 1) return DS4P_OK;
    return thread_start(&pager->fill.preparer, "ds4p-prepare", prepare_slabs, pager, error);
}

/* ---- Filling ---- */

/* What a fill reads if nothing else is asked for meanwhile. */
static uint64_t bytes_to_fill(const struct residency *residency) {
    const struct catalog *catalog = residency->catalog;
    uint64_t bytes = 0;
    for (uint32_t pool = 0; pool < catalog->class_count; pool++) {
        uint32_t room = 0;
        for (uint32_t store = 0; store < residency->stores; store++)
            room += residency_capacity(residency, store, pool);
        const struct size_class *size = &catalog->classes[pool];
        bytes += (room < size->members ? room : size->members) * size->expert_bytes;
    }
    return bytes;
}

static bool should_go_on(const ds4p_pager *pager) {
    return !pager->fill.stopping && !pager->mover.fill.error.status && !pager->mover.broken.status;
}

static void fill_expert(ds4p_pager *pager, uint32_t key) {
    struct mover *mover = &pager->mover;
    struct move list[MOVES_PER_EXPERT];
    struct moves moves = {list, 0};
    while (should_go_on(pager) && mover_reserve(mover, 1, &mover->fill.error) == DS4P_OK) {
        if (mover->fill.active < FILL_WINDOW && residency_fill(&pager->residency, key, &moves)) {
            if (!moves.count) return;
            record_fill(pager, key);
            mover_submit(mover, &moves);
            mover_advance(mover);
            return;
        }
        pthread_cond_wait(&mover->changed, &mover->lock);
    }
}

/* Nobody may be waiting for the fill, and without it the tiers stay empty for long. Gives up the
 * lock meanwhile. */
static void tell_of_failure(ds4p_pager *pager) {
    struct mover *mover = &pager->mover;
    if (!mover->fill.error.status) return;
    ds4p_error cause = mover->fill.error, error;
    pthread_mutex_unlock(&mover->lock);
    ds4p_status status = fallback_take(&pager->fallbacks, FALLBACK_NO_FILL, &error,
                                       "the background fill stopped (%s)", cause.message);
    pthread_mutex_lock(&mover->lock);
    if (status != DS4P_OK && !mover->broken.status) mover->broken = error;
}

static void *fill_experts(void *argument) {
    ds4p_pager *pager = argument;
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    for (uint32_t i = 0; i < pager->catalog.layers * pager->catalog.experts; i++)
        fill_expert(pager, pager->popularity.order[i]);
    while (mover->fill.active && !pager->fill.stopping)
        pthread_cond_wait(&mover->changed, &mover->lock);
    tell_of_failure(pager);
    pager->fill.filling = false;
    pthread_cond_broadcast(&mover->changed);
    pthread_mutex_unlock(&mover->lock);
    return NULL;
}

void ds4p_pager_start_fill(ds4p_pager *pager) {
    struct fill *fill = &pager->fill;
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    if (!fill->filling) {
        thread_join(&fill->filler); /* an earlier one is past its last use of the lock */
        mover->fill = (struct fill_traffic){0};
        fill->total_bytes = bytes_to_fill(&pager->residency);
        fill->filling = thread_start(&fill->filler, "ds4p-fill", fill_experts, pager,
                                     &mover->fill.error) == DS4P_OK;
        tell_of_failure(pager);
    }
    pthread_mutex_unlock(&mover->lock);
}

ds4p_status ds4p_pager_wait_fill(ds4p_pager *pager, double seconds, uint64_t *done_bytes,
                                 uint64_t *total_bytes, ds4p_error *error) {
    struct mover *mover = &pager->mover;
    struct timespec deadline = clock_deadline(seconds);
    pthread_mutex_lock(&mover->lock);
    while (pager->fill.filling && !pthread_cond_timedwait(&mover->changed, &mover->lock, &deadline))
        continue;
    uint64_t total = pager->fill.total_bytes, read = mover->fill.bytes_read;
    *total_bytes = total;
    *done_bytes = !pager->fill.filling ? total : read < total ? read : total - 1;
    ds4p_status status = mover_status(mover, error);
    if (status == DS4P_OK && mover->fill.error.status) status = fail_as(error, &mover->fill.error);
    pthread_mutex_unlock(&mover->lock);
    return status;
}

void fill_stop(ds4p_pager *pager) {
    if (!pager->fill.preparer.running && !pager->fill.filler.running) return;
    pthread_mutex_lock(&pager->mover.lock);
    pager->fill.stopping = true;
    pthread_cond_broadcast(&pager->mover.changed);
    pthread_mutex_unlock(&pager->mover.lock);
    thread_join(&pager->fill.preparer);
    thread_join(&pager->fill.filler);
}
