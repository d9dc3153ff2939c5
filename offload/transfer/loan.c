#include "offload/transfer/loan.h"

#include "base/error.h"
#include "base/units.h"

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

uint64_t loan_limit(const struct catalog *catalog, const struct budget *budget) {
    return pool_limit(catalog, budget, lending_pool(catalog, budget));
}

/* Afterwards the pool has room, and no transfer touches VRAM. */
static ds4p_status vacate(struct mover *mover, struct slot_range range, ds4p_error *error) {
    struct move list[MOVES_PER_EXPERT];
    struct moves moves = {list, 0};
    ds4p_status status;
    while ((status = mover_reserve(mover, 1, error)) == DS4P_OK &&
           residency_vacate(mover->residency, range.pool, range.count, &moves))
        mover_submit(mover, &moves);
    mover_advance(mover);
    TRY(status);
    return mover_settle(mover, error);
}

static device_fault copy_within(struct mover *mover, uint32_t pool,
                                const struct relocation *relocations, uint32_t count) {
    const struct slabs *slabs = &mover->slabs[VRAM];
    device_fault fault = fences_pass(&mover->fences, mover->fences.recorded);
    for (const struct relocation *at = relocations; !fault && at < relocations + count; at++) {
        mover->slots[VRAM][at->to].spoiled = DAMAGE_NONE;
        fault = slabs->device->backend->copy(slabs->device, mover->ports[0].uploads.lane.stream,
                                             COPY_WITHIN_DEVICE, slabs_address(slabs, at->to),
                                             slabs_address(slabs, at->from),
                                             slabs->catalog->classes[pool].slot_bytes);
    }
    return fault;
}

static ds4p_status withdraw(struct mover *mover, struct slot_range range,
                            struct relocation *relocations, ds4p_error *error) {
    TRY(vacate(mover, range, error));
    uint32_t count = residency_withdraw_vram(mover->residency, range, relocations);
    ds4p_status status = check_device(copy_within(mover, range.pool, relocations, count), error);
    ds4p_status drained = mover_drain_uploads(mover, status == DS4P_OK ? error : NULL);
    if (status == DS4P_OK && drained == DS4P_OK) return DS4P_OK;
    for (uint32_t i = 0; i < count; i++)
        residency_forget(mover->residency, VRAM, relocations[i].to);
    residency_reinstate(mover->residency, VRAM, range);
    return status != DS4P_OK ? status : drained;
}

ds4p_status loan_withdraw(struct mover *mover, struct slot_range range, ds4p_error *error) {
    struct relocation *relocations = calloc(range.count, sizeof *relocations);
    if (!relocations) return fail_out_of_memory(error);
    ds4p_status status = withdraw(mover, range, relocations, error);
    free(relocations);
    return status;
}

ds4p_status loan_take(struct mover *mover, const struct budget *budget, uint64_t bytes,
                      struct slot_range *loan, ds4p_error *error) {
    const struct slabs *slabs = &mover->slabs[VRAM];
    const struct catalog *catalog = slabs->catalog;
    uint32_t pool = lending_pool(catalog, budget);
    uint64_t limit = pool_limit(catalog, budget, pool);
    if (bytes == 0 || bytes > limit)
        return fail(
            error, DS4P_NO_MEMORY,
            "the prompt needs %s of scratch, but the experts' slots can lend %s. Lower --batch.",
            format_size(bytes).text, format_size(limit).text);
    struct slot_range range = {pool, slabs->list[pool].first_slot,
                               (bytes - 1) / catalog->classes[pool].slot_bytes + 1};
    TRY(loan_withdraw(mover, range, error));
    *loan = range;
    return DS4P_OK;
}
