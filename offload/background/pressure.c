#include "offload/background/pressure.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "platform/hardware.h"

#include <math.h>

#define RAM DS4P_TIER_RAM
#define MIB (UINT64_C(1) << 20)

/* The low mark is this part of what the tier left to others, within bounds. */
enum { LOW_SHARE = 3 };
static const double LEAST_LOW_BYTES = 256 * MIB, MOST_LOW_BYTES = 3072 * MIB;

/* It looks again before a program that takes memory this fast could reach the low mark. */
static const double FASTEST_BYTES_PER_SECOND = 8192 * MIB;
static const double SHORTEST_SLEEP_SECONDS = 0.05, LONGEST_SLEEP_SECONDS = 2;

/* Memory must have been plentiful for this long before any is taken again. */
static const double CALM_SECONDS = 2;
static const double DRAIN_POLL_SECONDS = 0.002;

/* The functions here hold the mover's lock, and give it up only to wait or to call the system. */

/* False if the watcher is to stop. */
static bool sleep_for(struct pressure *pressure, double seconds) {
    return mover_sleep(pressure->mover, &pressure->stop, &pressure->stopping, seconds);
}

static uint64_t available_now(struct pressure *pressure) {
    mover_unlock(pressure->mover);
    uint64_t bytes = host_available_ram(pressure->root);
    mover_lock(pressure->mover);
    return bytes;
}

/* The last slab in service that (2) does not keep, or NULL. */
static struct slab *next_to_give(const struct slabs *slabs) {
    for (uint32_t i = slabs->count; i-- > 0;) {
        struct slab *slab = &slabs->list[i];
        uint32_t before = slab->first_slot - slabs->list[slab->pool].first_slot;
        if (!slab->given_back && before >= 2 * slabs->catalog->experts) return slab;
    }
    return NULL;
}

static struct slab *next_to_take(const struct slabs *slabs) {
    for (uint32_t i = 0; i < slabs->count; i++)
        if (slabs->list[i].given_back) return &slabs->list[i];
    return NULL;
}

static bool is_in_use(struct mover *mover, const struct slab *slab) {
    mover_poll(mover);
    for (uint32_t slot = slab->first_slot; slot < slab->first_slot + slab->slots; slot++)
        if (residency_still_lends(mover->residency, slot) || mover->slots[RAM][slot].last)
            return true;
    return false;
}

static void give_back(struct pressure *pressure, struct slab *slab, uint64_t available) {
    struct mover *mover = pressure->mover;
    residency_withdraw_ram(mover->residency, slab_slots(slab));
    while (is_in_use(mover, slab))
        if (!sleep_for(pressure, DRAIN_POLL_SECONDS)) return;
    slab->given_back = true;
    mover_unlock(mover);
    slabs_discard(&mover->slabs[RAM], slab);
    ds4p_error error;
    ds4p_status status =
        fallback_take(mover->fallbacks, FALLBACK_LESS_RAM, &error,
                      "the machine has only %s of RAM left", format_size(available).text);
    mover_lock(mover);
    if (status != DS4P_OK) mover->broken = error;
}

static void take_again(struct pressure *pressure, struct slab *slab) {
    struct mover *mover = pressure->mover;
    fill_prepare_slab(pressure->fill, slab - mover->slabs[RAM].list);
    slab->given_back = false;
    residency_reinstate(mover->residency, RAM, slab_slots(slab));
}

static void *watch(void *argument) {
    struct pressure *pressure = argument;
    struct mover *mover = pressure->mover;
    uint64_t low = pressure->low_bytes;
    double pause = SHORTEST_SLEEP_SECONDS, scarce_at = 0;
    bool changed = false;
    mover_lock(mover);
    while (sleep_for(pressure, pause)) {
        if (mover->ready_slabs < mover->slabs[RAM].count) continue;
        uint64_t available = available_now(pressure);
        struct slab *spare = next_to_give(&mover->slabs[RAM]),
                    *missing = next_to_take(&mover->slabs[RAM]);
        if (!missing || available < low + low / 2 + slab_bytes(missing))
            scarce_at = clock_seconds();
        bool gives = available < low && spare;
        bool takes =
            missing && clock_seconds() - scarce_at >= CALM_SECONDS && slabs_reclaim(missing);
        if (gives) give_back(pressure, spare, available);
        if (takes) take_again(pressure, missing);
        changed = gives || takes || (changed && !fill_again(pressure->fill));
        double margin = ((double)available - (double)low) / FASTEST_BYTES_PER_SECOND;
        pause =
            gives || takes ? 0 : fmin(fmax(margin, SHORTEST_SLEEP_SECONDS), LONGEST_SLEEP_SECONDS);
    }
    mover_unlock(mover);
    return NULL;
}

static uint64_t tier_bytes(const struct slabs *slabs) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < slabs->count; i++) bytes += slab_bytes(&slabs->list[i]);
    return bytes;
}

ds4p_status pressure_start(struct pressure *pressure, struct fill *fill, const char *root,
                           ds4p_error *error) {
    struct mover *mover = fill->mover;
    if (!next_to_give(&mover->slabs[RAM])) return DS4P_OK;
    *pressure = (struct pressure){.mover = mover, .fill = fill, .root = root};
    double left = (double)host_available_ram(root) - (double)tier_bytes(&mover->slabs[RAM]);
    pressure->low_bytes = (uint64_t)fmin(fmax(left / LOW_SHARE, LEAST_LOW_BYTES), MOST_LOW_BYTES);
    condition_init(&pressure->stop);
    return thread_start(&pressure->watcher, "ds4p-pressure", watch, pressure, error);
}

void pressure_stop(struct pressure *pressure) {
    if (!pressure->root) return;
    mover_lock(pressure->mover);
    pressure->stopping = true;
    pthread_cond_signal(&pressure->stop);
    mover_unlock(pressure->mover);
    thread_join(&pressure->watcher);
    pthread_cond_destroy(&pressure->stop);
}
