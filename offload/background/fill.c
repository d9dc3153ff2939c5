#include "offload/background/fill.h"

#include "base/clock.h"
#include "base/error.h"

/* Enough moves to keep the disk busy. More would only claim slots early. */
enum { FILL_WINDOW = 32 };

/* ---- Preparing RAM ---- */

static ds4p_status prepare_slab(struct fill *fill, uint32_t index, ds4p_error *error) {
    struct mover *mover = fill->mover;
    return slabs_prepare(&mover->slabs[DS4P_TIER_RAM], index, fill->topology, mover->fallbacks,
                         error);
}

void fill_prepare_slab(struct fill *fill, uint32_t index) {
    mover_unlock(fill->mover);
    ds4p_error error;
    ds4p_status status = prepare_slab(fill, index, &error);
    mover_lock(fill->mover);
    if (status != DS4P_OK) fill->mover->broken = error;
}

static void *prepare_slabs(void *argument) {
    struct fill *fill = argument;
    struct mover *mover = fill->mover;
    mover_lock(mover);
    while (!fill->stopping && mover->ready_slabs < mover->slabs[DS4P_TIER_RAM].count) {
        fill_prepare_slab(fill, mover->ready_slabs);
        mover->ready_slabs++;
        mover_advance(mover);
    }
    mover_unlock(mover);
    return NULL;
}

ds4p_status fill_prepare_ram(struct fill *fill, ds4p_error *error) {
    TRY(prepare_slab(fill, 0, error));
    mover_lock(fill->mover);
    fill->mover->ready_slabs = 1;
    mover_unlock(fill->mover);
    if (fill->mover->slabs[DS4P_TIER_RAM].count == 1) return DS4P_OK;
    return thread_start(&fill->preparer, "ds4p-prepare", prepare_slabs, fill, error);
}

/* ---- Filling ---- */

static bool should_go_on(const struct fill *fill) {
    return !fill->stopping && !fill->mover->fill.error.status && !fill->mover->broken.status;
}

static void fill_expert(struct fill *fill, uint32_t key) {
    struct mover *mover = fill->mover;
    struct move list[MOVES_PER_EXPERT];
    struct moves moves = {list, 0};
    while (should_go_on(fill) && mover_reserve(mover, 1, &mover->fill.error) == DS4P_OK) {
        if (mover->fill.active < FILL_WINDOW && residency_fill(mover->residency, key, &moves)) {
            if (!moves.count) return;
            record_fill(fill->recorder, mover->residency, key);
            mover_submit(mover, &moves);
            mover_advance(mover);
            return;
        }
        mover_wait(mover);
    }
}

/* Nobody may be waiting for the fill, and without it the tiers stay empty for long. Gives up the
 * lock meanwhile. */
static void tell_of_failure(struct fill *fill) {
    struct mover *mover = fill->mover;
    if (!mover->fill.error.status) return;
    ds4p_error cause = mover->fill.error, error;
    mover_unlock(mover);
    ds4p_status status = fallback_take(mover->fallbacks, FALLBACK_NO_FILL, &error,
                                       "the background fill stopped (%s)", cause.message);
    mover_lock(mover);
    if (status != DS4P_OK && !mover->broken.status) mover->broken = error;
}

static void *fill_experts(void *argument) {
    struct fill *fill = argument;
    struct mover *mover = fill->mover;
    mover_lock(mover);
    while (!fill->stopping && (fill->next < fill->keys || mover->fill.active))
        if (fill->next < fill->keys)
            fill_expert(fill, fill->order[fill->next++]);
        else
            mover_wait(mover);
    tell_of_failure(fill);
    fill->filling = false;
    mover_signal(mover);
    mover_unlock(mover);
    return NULL;
}

void fill_start(struct fill *fill) {
    struct mover *mover = fill->mover;
    mover_lock(mover);
    fill->next = 0;
    mover_signal(mover);
    if (!fill->filling) {
        thread_join(&fill->filler); /* an earlier one is past its last use of the lock */
        mover->fill = (struct fill_traffic){0};
        fill->total_bytes = residency_fill_bytes(mover->residency);
        fill->filling = thread_start(&fill->filler, "ds4p-fill", fill_experts, fill,
                                     &mover->fill.error) == DS4P_OK;
        tell_of_failure(fill);
    }
    mover_unlock(mover);
}

bool fill_again(struct fill *fill) {
    if (fill->filling) return false;
    if (!fill->total_bytes) return true;
    mover_unlock(fill->mover);
    fill_start(fill);
    mover_lock(fill->mover);
    return true;
}

ds4p_status fill_wait(struct fill *fill, double seconds, uint64_t *done_bytes,
                      uint64_t *total_bytes, ds4p_error *error) {
    struct mover *mover = fill->mover;
    struct timespec deadline = clock_deadline(seconds);
    mover_lock(mover);
    while (fill->filling && mover_wait_until(mover, &deadline)) continue;
    uint64_t total = fill->total_bytes, read = mover->fill.bytes_read;
    *total_bytes = total;
    *done_bytes = !fill->filling ? total : read < total ? read : total - 1;
    ds4p_status status = mover_status(mover, error);
    if (status == DS4P_OK && mover->fill.error.status) status = fail_as(error, &mover->fill.error);
    mover_unlock(mover);
    return status;
}

void fill_stop(struct fill *fill) {
    if (!fill->preparer.running && !fill->filler.running) return;
    mover_lock(fill->mover);
    fill->stopping = true;
    mover_signal(fill->mover);
    mover_unlock(fill->mover);
    thread_join(&fill->preparer);
    thread_join(&fill->filler);
}
