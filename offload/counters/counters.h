/* What the pager counts beyond its hits: the reuse of experts, and the fate of prefetches. The
 * mover's lock guards it.
 *
 * Invariant: issued = useful + late + wasted + the keys whose `awaited_in` is not DISK. */
#pragma once

#include "offload/counters/reuse.h"
#include "offload/transfer/mover.h"

struct prefetches {
    uint64_t issued, useful, late, wasted;
};

struct insight {
    struct reuse reuse; /* in decode */
    struct prefetches prefetches;
    uint8_t *awaited_in; /* by key: the tier that a hint is bringing it to, or DISK */
    double seconds;      /* spent counting decode's requests */
};

/* Free it even if this fails. */
bool insight_init(struct insight *insight, const struct catalog *catalog);
void insight_free(struct insight *insight);

/* After residency_hint(). */
void insight_note_hint(struct insight *insight, const struct moves *moves);

/* After residency_acquire(), and before its moves are submitted. */
void insight_note_request(struct insight *insight, const struct mover *mover, ds4p_phase phase,
                          const struct placement *placements, uint32_t count);

/* Before a report: counts the queued uses, and as wasted the prefetches that have been evicted. */
void insight_settle(struct insight *insight, const struct residency *residency);
