/* The parts of a pager, for the files that implement its public functions. */
#pragma once

#include "offload/background/fill.h"
#include "offload/background/pressure.h"
#include "offload/cache/dealing.h"
#include "offload/cache/popularity.h"
#include "offload/cache/seeding.h"
#include "offload/counters/counters.h"
#include "offload/counters/live.h"
#include "offload/transfer/mover.h"

/* Uses of experts, by the tier that held them. */
struct tally {
    uint64_t found[DS4P_TIER_DISK + 1];
};

struct ds4p_pager {
    /* Fixed once it is open. */
    struct device *device;
    const struct topology *topology;
    struct catalog catalog;
    struct budget budget;
    struct files files;
    struct slabs slabs[MAX_STORES];

    struct fallbacks fallbacks;
    struct fill fill;
    struct live live;
    struct pressure pressure;

    /* Guarded by the mover's lock. */
    struct mover mover;
    struct residency residency;
    struct seeding seeding;
    struct slot_range loan;
    struct popularity popularity;
    struct recorder *recorder; /* or NULL */
    uint32_t leases;           /* now held */
    struct tally prefill;
    struct tally *decode; /* by layer */
    struct card_tally cards[MAX_CARDS];
    struct insight insight;

    /* Used only by the calling thread. */
    struct moves moves;
    bool *named;                /* by id; all false between calls */
    struct placement *unleased; /* of a hint or a survey */
    ds4p_lease *unused_leases;
    uint64_t
        awaited_uploads[MAX_CARDS]; /* the last ticket that a caller's stream waits for, or 0 */
};

/* Allocates that last group. Close it even if this fails. */
ds4p_status leases_open(ds4p_pager *pager, ds4p_error *error);
void leases_close(ds4p_pager *pager);
