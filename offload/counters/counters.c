#include "offload/counters/counters.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

#define NOT_AWAITED DS4P_TIER_DISK

bool counters_init(struct counters *counters, const struct catalog *catalog) {
    *counters = (struct counters){0};
    size_t keys = (size_t)catalog->layers * catalog->experts;
    if (!reuse_init(&counters->reuse, catalog->model_layers, catalog->experts,
                    catalog->experts_of_layer) ||
        !(counters->layers = calloc(catalog->layers, sizeof *counters->layers)) ||
        !(counters->uses = calloc(counters->reuse.keys, sizeof *counters->uses)) ||
        !(counters->findings = calloc(counters->reuse.keys, sizeof *counters->findings)) ||
        !(counters->awaited_in = malloc(keys)))
        return false;
    memset(counters->awaited_in, NOT_AWAITED, keys);
    return true;
}

void counters_free(struct counters *counters) {
    reuse_free(&counters->reuse);
    free(counters->layers);
    free(counters->uses);
    free(counters->findings);
    free(counters->awaited_in);
}

void counters_note_hint(struct counters *counters, const struct moves *moves) {
    for (const struct move *move = moves->list; move < moves->list + moves->count; move++) {
        if (move->cause != CAUSE_HINT) continue;
        uint8_t *awaited_in = &counters->awaited_in[move->key];
        /* An upload after a read is the same prefetch, going further. */
        if (move->kind != MOVE_UPLOAD || *awaited_in != DS4P_TIER_RAM) {
            counters->prefetches.wasted += *awaited_in != NOT_AWAITED;
            counters->prefetches.issued++;
        }
        *awaited_in = move->kind == MOVE_UPLOAD ? DS4P_TIER_VRAM : DS4P_TIER_RAM;
    }
}

static void judge_prefetch(struct counters *counters, const struct mover *mover,
                           const struct placement *expert) {
    ds4p_tier promised = counters->awaited_in[expert->key];
    if (promised == NOT_AWAITED) return;
    counters->awaited_in[expert->key] = NOT_AWAITED;
    if (expert->found > promised)
        counters->prefetches.wasted++;
    else if (mover_source(mover, placement_found_at(expert)) > promised)
        counters->prefetches.late++;
    else
        counters->prefetches.useful++;
}

static void count_decoded(struct counters *counters, uint32_t layer, uint32_t key) {
    struct finding *finding = &counters->findings[key];
    counters->layers[layer].found[finding->tier]++;
    counters->uses[key]++;
    reuse_note(&counters->reuse, key);
    card_tally_add(counters->cards,
                   &(struct placement){.card = finding->card, .on_host = finding->on_host},
                   finding->tier);
    finding->tier = DS4P_TIER_VRAM;
}

void counters_note_request(struct counters *counters, const struct mover *mover,
                           const ds4p_request *request, const struct placement *placements,
                           uint32_t drafted) {
    for (uint32_t i = 0; i < request->count; i++) {
        const struct placement *expert = &placements[i];
        ds4p_tier tier = mover_source(mover, placement_found_at(expert));
        judge_prefetch(counters, mover, expert);
        if (request->phase == DS4P_PHASE_PREFILL) {
            counters->prefill.found[tier]++;
            continue;
        }
        if (catalog_is_for_drafts(mover->residency->catalog, expert->key)) {
            counters->layers[request->layer].found[tier]++;
            continue;
        }
        counters->findings[expert->key] = (struct finding){tier, expert->card, expert->on_host};
        if (i + drafted < request->count) count_decoded(counters, request->layer, expert->key);
    }
}

void counters_note_kept(struct counters *counters, const struct catalog *catalog,
                        const ds4p_request *request) {
    for (uint32_t i = 0; i < request->count; i++)
        count_decoded(counters, request->layer,
                      request->layer * catalog->experts + request->ids[i]);
}

void counters_catch_up(struct counters *counters) {
    if (counters->reuse.queued < REUSE_QUEUE / 2) return;
    double start = clock_seconds();
    reuse_flush(&counters->reuse);
    counters->seconds += clock_seconds() - start;
}

void counters_settle(struct counters *counters, const struct residency *residency) {
    reuse_flush(&counters->reuse);
    for (uint32_t key = 0; key < counters->reuse.keys; key++) {
        ds4p_tier promised = counters->awaited_in[key];
        if (promised == NOT_AWAITED || residency_locate(residency, key) <= promised) continue;
        counters->awaited_in[key] = NOT_AWAITED;
        counters->prefetches.wasted++;
    }
}
