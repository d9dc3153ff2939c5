#include "offload/transfer/loan.h"

#include "base/error.h"
#include "base/units.h"
#include "offload/state.h"

#include <stdlib.h>

#define VRAM DS4P_TIER_VRAM

/* A loan lies in its pool's first slab, and leaves the prompt's experts half of the pool. */
static uint64_t pool_limit(const struct catalog *catalog, const struct budget *budget,
                           uint32_t pool) {
    uint32_t half = (budget->slots[VRAM][pool] - catalog->top_k) / 2;
    uint32_t adjacent = slabs_slots_in_each(VRAM, catalog, budget, pool);
    return (half < adjacent ? half : adjacent) * catalog->classes[pool].slot_bytes;
}

static uint32_t lending_pool(const struct catalog *catalog, const struct budget *budget) {
    uint32_t best = 0;
    for (uint32_t pool = 1; pool < catalog->class_count; pool++)
        if (pool_limit(catalog, budget, pool) > pool_limit(catalog, budget, best)) best = pool;
    return best;
}

ds4p_status loan_limit(const ds4p_layout *layout, const ds4p_pager_options *options,
                       uint64_t *bytes, ds4p_error *error) {
    struct catalog catalog;
    struct budget budget = {0};
    ds4p_status status = catalog_init(&catalog, layout, error);
    if (status == DS4P_OK) status = budget_init(&budget, &catalog, options, error);
    if (status == DS4P_OK) *bytes = pool_limit(&catalog, &budget, lending_pool(&catalog, &budget));
    budget_free(&budget);
    catalog_free(&catalog);
    return status;
}

/* Afterwards the pool has room, and no transfer touches VRAM. */
static ds4p_status vacate(ds4p_pager *pager, struct slot_range range, ds4p_error *error) {
    struct mover *mover = &pager->mover;
    ds4p_status status;
    while ((status = mover_reserve(mover, 1, error)) == DS4P_OK &&
           residency_vacate(&pager->residency, range.pool, range.count, &pager->moves))
        mover_submit(mover, &pager->moves);
    mover_advance(mover);
    TRY(status);
    return mover_settle(mover, error);
}

static device_fault copy_within(ds4p_pager *pager, uint32_t pool,
                                const struct relocation *relocations, uint32_t count) {
    struct mover *mover = &pager->mover;
    const struct slabs *slabs = &pager->slabs[VRAM];
    device_fault fault = fences_pass(&mover->fences, mover->fences.recorded);
    for (const struct relocation *at = relocations; !fault && at < relocations + count; at++) {
        mover->slots[VRAM][at->to].spoiled = DAMAGE_NONE;
        fault = pager->device->backend->copy(pager->device, mover->ports[0].uploads.lane.stream,
                                             COPY_WITHIN_DEVICE, slabs_address(slabs, at->to),
                                             slabs_address(slabs, at->from),
                                             pager->catalog.classes[pool].slot_bytes);
    }
    return fault;
}

static ds4p_status withdraw(ds4p_pager *pager, struct slot_range range,
                            struct relocation *relocations, ds4p_error *error) {
    TRY(vacate(pager, range, error));
    uint32_t count = residency_withdraw_vram(&pager->residency, range, relocations);
    ds4p_status status = check_device(copy_within(pager, range.pool, relocations, count), error);
    ds4p_status drained = mover_drain_uploads(&pager->mover, status == DS4P_OK ? error : NULL);
    if (status == DS4P_OK && drained == DS4P_OK) {
        pager->loan = range;
        return DS4P_OK;
    }
    for (uint32_t i = 0; i < count; i++)
        residency_forget(&pager->residency, VRAM, relocations[i].to);
    residency_reinstate(&pager->residency, VRAM, range);
    return status != DS4P_OK ? status : drained;
}

ds4p_status loan_take(ds4p_pager *pager, uint64_t bytes, void **memory, ds4p_error *error) {
    const struct catalog *catalog = &pager->catalog;
    uint32_t pool = lending_pool(catalog, &pager->budget);
    uint64_t limit = pool_limit(catalog, &pager->budget, pool);
    if (bytes == 0 || bytes > limit)
        return fail(
            error, DS4P_NO_MEMORY,
            "the prompt needs %s of scratch, but the experts' slots can lend %s. Lower --batch.",
            format_size(bytes).text, format_size(limit).text);
    struct slot_range range = {pool, pager->residency.tables[VRAM].pools[pool].first,
                               (bytes - 1) / catalog->classes[pool].slot_bytes + 1};
    struct relocation *relocations = calloc(range.count, sizeof *relocations);
    if (!relocations) return fail_out_of_memory(error);
    pthread_mutex_lock(&pager->mover.lock);
    ds4p_status status = withdraw(pager, range, relocations, error);
    pthread_mutex_unlock(&pager->mover.lock);
    free(relocations);
    *memory = slabs_address(&pager->slabs[VRAM], range.first);
    return status;
}

void loan_return(ds4p_pager *pager) {
    pthread_mutex_lock(&pager->mover.lock);
    residency_reinstate(&pager->residency, VRAM, pager->loan);
    pager->loan.count = 0;
    pthread_mutex_unlock(&pager->mover.lock);
}
