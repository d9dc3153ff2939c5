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
    /* By key: how its next use in the latest pass counts, should a draft that chose it be kept. */
    struct finding {
        uint8_t tier, card;
        bool on_host;
    } *findings;

    struct prefetches prefetches;
    uint8_t *awaited_in; /* by key: the tier that a hint is bringing it to, or DISK */
    double seconds;      /* spent on `reuse` */
};

/* Free it even if this fails. */
bool counters_init(struct counters *counters, const struct catalog *catalog);
void counters_free(struct counters *counters);

/* After residency_hint(). */
void counters_note_hint(struct counters *counters, const struct moves *moves);

/* After residency_acquire(), and before its moves are submitted. The last `drafted` are not
 * counted. */
void counters_note_request(struct counters *counters, const struct mover *mover,
                           const ds4p_request *request, const struct placement *placements,
                           uint32_t drafted);

/* A layer's experts for a draft that has been kept. One that an earlier row used is a hit. */
void counters_note_kept(struct counters *counters, const struct catalog *catalog,
                        const ds4p_request *request);

/* For a moment when the token does not wait: counts the queued uses before their queue fills. */
void counters_catch_up(struct counters *counters);

/* Before a report: counts the queued uses, and as wasted the prefetches that have been evicted. */
void counters_settle(struct counters *counters, const struct residency *residency);
