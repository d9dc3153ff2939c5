#include "offload/counters/counters.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

#define NOT_AWAITED DS4P_TIER_DISK

bool insight_init(struct insight *insight, const struct catalog *catalog) {
    *insight = (struct insight){0};
    if (!reuse_init(&insight->reuse, catalog->layers, catalog->experts) ||
        !(insight->awaited_in = malloc(insight->reuse.keys)))
        return false;
    memset(insight->awaited_in, NOT_AWAITED, insight->reuse.keys);
    return true;
}

void insight_free(struct insight *insight) {
    reuse_free(&insight->reuse);
    free(insight->awaited_in);
}

void insight_note_hint(struct insight *insight, const struct moves *moves) {
    for (const struct move *move = moves->list; move < moves->list + moves->count; move++) {
        if (move->cause != CAUSE_HINT) continue;
        uint8_t *awaited_in = &insight->awaited_in[move->key];
        /* An upload after a read is the same prefetch, going further. */
        if (move->kind != MOVE_UPLOAD || *awaited_in != DS4P_TIER_RAM) {
            insight->prefetches.wasted += *awaited_in != NOT_AWAITED;
            insight->prefetches.issued++;
        }
        *awaited_in = move->kind == MOVE_UPLOAD ? DS4P_TIER_VRAM : DS4P_TIER_RAM;
    }
}

static void judge_prefetch(struct insight *insight, const struct mover *mover,
                           const struct placement *expert) {
    ds4p_tier promised = insight->awaited_in[expert->key];
    if (promised == NOT_AWAITED) return;
    insight->awaited_in[expert->key] = NOT_AWAITED;
    if (expert->found > promised)
        insight->prefetches.wasted++;
    else if (mover_source(mover, placement_found_at(expert)) > promised)
        insight->prefetches.late++;
    else
        insight->prefetches.useful++;
}

void insight_note_request(struct insight *insight, const struct mover *mover, ds4p_phase phase,
                          const struct placement *placements, uint32_t count) {
    double start = clock_seconds();
    for (uint32_t i = 0; i < count; i++) judge_prefetch(insight, mover, &placements[i]);
    if (phase != DS4P_PHASE_DECODE) return;
    for (uint32_t i = 0; i < count; i++) reuse_note(&insight->reuse, placements[i].key);
    insight->seconds += clock_seconds() - start;
}

void insight_settle(struct insight *insight, const struct residency *residency) {
    reuse_flush(&insight->reuse);
    for (uint32_t key = 0; key < insight->reuse.keys; key++) {
        ds4p_tier promised = insight->awaited_in[key];
        if (promised == NOT_AWAITED || residency_locate(residency, key) <= promised) continue;
        insight->awaited_in[key] = NOT_AWAITED;
        insight->prefetches.wasted++;
    }
}
