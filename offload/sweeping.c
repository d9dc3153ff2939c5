/* What the pager does for a prompt, besides lending it experts. */
#include "base/bounds.h"
#include "offload/state.h"
#include "offload/transfer/loan.h"

void pager_begin_sweep(ds4p_pager *pager) {
    mover_lock(&pager->mover);
    residency_begin_sweep(&pager->residency);
    mover_unlock(&pager->mover);
}

void pager_end_sweep(ds4p_pager *pager) {
    mover_lock(&pager->mover);
    seeding_finish(&pager->seeding);
    residency_end_sweep(&pager->residency);
    mover_signal(&pager->mover); /* for the fill */
    mover_unlock(&pager->mover);
}

ds4p_status pager_take_loan(ds4p_pager *pager, uint64_t bytes, void **memory, ds4p_error *error) {
    mover_lock(&pager->mover);
    ds4p_status status = loan_take(&pager->mover, &pager->budget, bytes, &pager->loan, error);
    if (status == DS4P_OK) *memory = slabs_address(&pager->slabs[STORE_MAIN], pager->loan.first);
    mover_unlock(&pager->mover);
    return status;
}

void pager_return_loan(ds4p_pager *pager) {
    mover_lock(&pager->mover);
    residency_reinstate(&pager->residency, DS4P_TIER_VRAM, pager->loan);
    pager->loan.count = 0;
    mover_unlock(&pager->mover);
}

uint32_t pager_vram_capacity(ds4p_pager *pager, uint32_t layer) {
    return residency_capacity(&pager->residency, DS4P_TIER_VRAM,
                              pager->catalog.class_of_layer[layer]);
}

bool pager_read_ahead(ds4p_pager *pager, uint32_t layer, const uint32_t *ids, uint32_t count) {
    struct mover *mover = &pager->mover;
    struct move list[MOVES_PER_EXPERT];
    struct moves moves = {list, 0};
    mover_lock(mover);
    uint32_t done = 0, active = mover->active;
    for (; done < count && mover_reserve(mover, 1, NULL) == DS4P_OK; done++) {
        uint32_t key = layer * pager->catalog.experts + (ids ? ids[done] : done);
        if (!residency_read_ahead(&pager->residency, key, &moves)) break;
        mover_submit(mover, &moves);
    }
    if (mover->active != active) mover_advance(mover);
    mover_unlock(mover);
    return done == count;
}

void pager_seed(ds4p_pager *pager, const struct chunk_routing *routing) {
    if (routing->later_tokens >= SEED_TOKENS) return;
    uint32_t tokens = smaller(routing->tokens, SEED_TOKENS - routing->later_tokens);
    size_t skipped = (size_t)(routing->tokens - tokens) * pager->catalog.top_k;
    struct seeds seeds = {routing->layer, routing->ids, routing->count, routing->chosen + skipped,
                          tokens};
    mover_lock(&pager->mover);
    seeding_sow(&pager->seeding, &seeds);
    mover_unlock(&pager->mover);
}

void pager_leave_layer(ds4p_pager *pager, uint32_t layer) {
    mover_lock(&pager->mover);
    residency_leave_layer(&pager->residency, layer);
    mover_unlock(&pager->mover);
}

void pager_record_prompt(ds4p_pager *pager, uint32_t layer, const uint32_t *chosen,
                         uint32_t tokens) {
    if (!pager->recorder.file) return; /* only the calling thread changes that */
    mover_lock(&pager->mover);
    record_prompt(&pager->recorder, &pager->catalog, layer, chosen, tokens);
    mover_unlock(&pager->mover);
}
