/* What the pager counts: where experts were found, how soon they are used again, and the fate of
 * prefetches. The mover's lock guards it.
 *
 * Invariant: issued = useful + late + wasted + the keys whose `awaited_in` is not DISK. */
#pragma once

#include "offload/cache/dealing.h"
#include "offload/counters/reuse.h"
#include "offload/transfer/mover.h"

/* Uses of experts, by the tier that held them. */
struct tally {
    uint64_t found[DS4P_TIER_DISK + 1];
};

struct prefetches {
    uint64_t issued, useful, late, wasted;
};

struct counters {
    struct tally prefill;
    /* In decode. */
    struct tally *layers;
    struct card_tally cards[MAX_CARDS];
    uint64_t *uses; /* by key */
    struct reuse reuse;

    struct prefetches prefetches;
    uint8_t *awaited_in; /* by key: the tier that a hint is bringing it to, or DISK */
    double seconds;      /* spent on `reuse` */
};

/* Free it even if this fails. */
bool counters_init(struct counters *counters, const struct catalog *catalog);
void counters_free(struct counters *counters);

/* After residency_hint(). */
void counters_note_hint(struct counters *counters, const struct moves *moves);

/* After residency_acquire(), and before its moves are submitted. */
void counters_note_request(struct counters *counters, const struct mover *mover,
                           const ds4p_request *request, const struct placement *placements);

/* For each of decoding's requests, at any time before the next. */
void counters_note_reuse(struct counters *counters, const struct placement *placements,
                         uint32_t count);

/* Before a report: counts the queued uses, and as wasted the prefetches that have been evicted. */
void counters_settle(struct counters *counters, const struct residency *residency);
