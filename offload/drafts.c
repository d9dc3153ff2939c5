/* Keeps the routing of drafts aside, and treats it as a token's once that draft is kept. */
#include "offload/state.h"

#include <string.h>

static uint32_t *choice_of(const ds4p_pager *pager, size_t draft, uint32_t layer) {
    return pager->lending.drafted + (draft * pager->catalog.layers + layer) * pager->catalog.top_k;
}

void pager_hold_drafts(ds4p_pager *pager, uint32_t layer, const uint32_t *chosen, uint32_t first,
                       uint32_t drafts) {
    size_t top_k = pager->catalog.top_k;
    for (size_t draft = 0; draft < drafts; draft++)
        memcpy(choice_of(pager, first + draft, layer), chosen + draft * top_k,
               top_k * sizeof *chosen);
    mover_lock(&pager->mover);
    residency_shelter(&pager->residency, layer, chosen, drafts * top_k);
    mover_unlock(&pager->mover);
}

/* Returns how many are distinct. */
static uint32_t list_distinct(const uint32_t *chosen, uint32_t count, uint32_t *ids) {
    uint32_t distinct = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t at = 0;
        while (at < distinct && ids[at] != chosen[i]) at++;
        ids[at] = chosen[i];
        distinct += at == distinct;
    }
    return distinct;
}

void pager_keep_draft(ds4p_pager *pager, uint32_t index) {
    mover_lock(&pager->mover);
    /* The card is idle meanwhile, so a policy with nothing to decide is not taught. */
    bool can_miss = pager->budget.plan.vram.slots < pager->catalog.total_experts;
    for (uint32_t layer = 0; layer < pager->catalog.model_layers; layer++) {
        const uint32_t *chosen = choice_of(pager, index, layer);
        uint32_t ids[ROUTE_MAX_TOP_K];
        ds4p_request request = {.layer = layer,
                                .ids = ids,
                                .count = list_distinct(chosen, pager->catalog.top_k, ids),
                                .phase = DS4P_PHASE_DECODE};
        record_request(&pager->recorder, &pager->mover, &request);
        counters_note_kept(&pager->counters, &pager->catalog, &request);
        if (can_miss) residency_learn(&pager->residency, layer, chosen, 1);
    }
    mover_unlock(&pager->mover);
}
