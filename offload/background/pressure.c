#include "offload/background/pressure.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "machine/host.h"
#include "offload/state.h"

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
static bool sleep_for(ds4p_pager *pager, double seconds) {
    return condition_sleep(&pager->pressure.stop, &pager->mover.lock, &pager->pressure.stopping,
                           seconds);
}

static uint64_t available_now(ds4p_pager *pager) {
    pthread_mutex_unlock(&pager->mover.lock);
    uint64_t bytes = host_available_ram(pager->pressure.root);
    pthread_mutex_lock(&pager->mover.lock);
    return bytes;
}

static struct slot_range slots_of(const struct slab *slab) {
    return (struct slot_range){slab->pool, slab->first_slot, slab->slots};
}

/* The last slab in service that (2) does not keep, or NULL. */
static struct slab *next_to_give(const ds4p_pager *pager) {
    const struct slabs *slabs = &pager->slabs[RAM];
    for (uint32_t i = slabs->count; i-- > 0;) {
        struct slab *slab = &slabs->list[i];
        uint32_t before = slab->first_slot - pager->residency.tables[RAM].pools[slab->pool].first;
        if (!slab->given_back && before >= 2 * pager->catalog.experts) return slab;
    }
    return NULL;
}

static struct slab *next_to_take(const ds4p_pager *pager) {
    const struct slabs *slabs = &pager->slabs[RAM];
    for (uint32_t i = 0; i < slabs->count; i++)
        if (slabs->list[i].given_back) return &slabs->list[i];
    return NULL;
}

/* Being withdrawn is one pin. */
static bool is_in_use(ds4p_pager *pager, const struct slab *slab) {
    mover_poll(&pager->mover);
    for (uint32_t slot = slab->first_slot; slot < slab->first_slot + slab->slots; slot++)
        if (pager->residency.tables[RAM].pins[slot] > 1 || pager->mover.slots[RAM][slot].last)
            return true;
    return false;
}

static void give_back(ds4p_pager *pager, struct slab *slab, uint64_t available) {
    residency_withdraw_ram(&pager->residency, slots_of(slab));
    while (is_in_use(pager, slab))
        if (!sleep_for(pager, DRAIN_POLL_SECONDS)) return;
    slab->given_back = true;
    pthread_mutex_unlock(&pager->mover.lock);
    slabs_discard(&pager->slabs[RAM], slab);
    ds4p_error error;
    ds4p_status status =
        fallback_take(&pager->fallbacks, FALLBACK_LESS_RAM, &error,
                      "the machine has only %s of RAM left", format_size(available).text);
    pthread_mutex_lock(&pager->mover.lock);
    if (status != DS4P_OK) pager->mover.broken = error;
}

static void take_again(ds4p_pager *pager, struct slab *slab) {
    fill_prepare_slab(pager, slab - pager->slabs[RAM].list);
    slab->given_back = false;
    residency_reinstate(&pager->residency, RAM, slots_of(slab));
}

/* False if it must be tried again: a fill that is running may be past the missing experts. */
static bool refill(ds4p_pager *pager) {
    if (pager->fill.filling) return false;
    if (!pager->fill.total_bytes) return true; /* the caller has never wanted one */
    pthread_mutex_unlock(&pager->mover.lock);
    ds4p_pager_start_fill(pager);
    pthread_mutex_lock(&pager->mover.lock);
    return true;
}

static void *watch(void *argument) {
    ds4p_pager *pager = argument;
    uint64_t low = pager->pressure.low_bytes;
    double pause = SHORTEST_SLEEP_SECONDS, scarce_at = 0;
    bool changed = false;
    pthread_mutex_lock(&pager->mover.lock);
    while (sleep_for(pager, pause)) {
        if (pager->mover.ready_slabs < pager->slabs[RAM].count) continue;
        uint64_t available = available_now(pager);
        struct slab *spare = next_to_give(pager), *missing = next_to_take(pager);
        if (!missing || available < low + low / 2 + slab_bytes(missing))
            scarce_at = clock_seconds();
        bool gives = available < low && spare;
        bool takes = missing && clock_seconds() - scarce_at >= CALM_SECONDS;
        if (gives) give_back(pager, spare, available);
        if (takes) take_again(pager, missing);
        changed = gives || takes || (changed && !refill(pager));
        double margin = ((double)available - (double)low) / FASTEST_BYTES_PER_SECOND;
        pause =
            gives || takes ? 0 : fmin(fmax(margin, SHORTEST_SLEEP_SECONDS), LONGEST_SLEEP_SECONDS);
    }
    pthread_mutex_unlock(&pager->mover.lock);
    return NULL;
}

ds4p_status pressure_start(ds4p_pager *pager, const char *root, ds4p_error *error) {
    if (!next_to_give(pager)) return DS4P_OK;
    struct pressure *pressure = &pager->pressure;
    double left = (double)host_available_ram(root) - (double)pager->budget.plan.ram.bytes;
    pressure->root = root;
    pressure->low_bytes = (uint64_t)fmin(fmax(left / LOW_SHARE, LEAST_LOW_BYTES), MOST_LOW_BYTES);
    condition_init(&pressure->stop);
    return thread_start(&pressure->watcher, "ds4p-pressure", watch, pager, error);
}

void pressure_stop(ds4p_pager *pager) {
    struct pressure *pressure = &pager->pressure;
    if (!pressure->root) return;
    pthread_mutex_lock(&pager->mover.lock);
    pressure->stopping = true;
    pthread_cond_signal(&pressure->stop);
    pthread_mutex_unlock(&pager->mover.lock);
    thread_join(&pressure->watcher);
    pthread_cond_destroy(&pressure->stop);
}
