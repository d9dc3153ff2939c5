/* The parts of a pager. Only the seven files beside this one see it:
 *
 *   pager.c      plans, opens and closes, and starts the fill and traces
 *   lease.c      requests, hints and leases
 *   sweeping.c   prompts
 *   drafts.c     tokens that may not be kept
 *   sleeping.c   giving the cards back
 *   spilling.c   keeping within the system's budget for VRAM
 *   report.c     the counters as JSON
 *
 * They implement ds4pager/pager.h and engine_side.h, take the mover's lock, and give each part what
 * it needs. The parts are in the folders, each of which uses only those after it:
 *
 *   background/  the threads that fill free slots and give RAM back
 *   trace/       records routing, and replays it
 *   counters/    what is counted, and the live page
 *   transfer/    moves the bytes
 *   cache/       decides where each expert is, with no clock, thread or device
 *   policy/      ranks experts for eviction */
#pragma once

#include "offload/background/pressure.h"
#include "offload/cache/seeding.h"
#include "offload/counters/counters.h"
#include "offload/counters/live.h"
#include "offload/engine_side.h"

/* What lease.c keeps. */
struct lending {
    uint32_t open_leases; /* guarded by the mover's lock; the rest is the calling thread's */
    ds4p_lease *unused_leases;
    bool *named;                /* by id; all false between calls */
    struct placement *unleased; /* of a hint or a survey */
    struct moves moves;
    uint32_t *drafted; /* [DECODE_MAX_TOKENS][layers][top_k]: what the latest drafts chose */
    uint64_t awaited_uploads[MAX_CARDS]; /* the last ticket that a stream waits for, or 0 */
};

struct ds4p_pager {
    /* Fixed once it is open. */
    struct device *device;
    struct catalog catalog;
    struct budget budget;
    struct files files;
    struct slabs slabs[MAX_STORES];
    uint32_t *fill_order;

    /* Each of these says what guards it. */
    struct fallbacks fallbacks;
    struct fill fill;
    struct pressure pressure;
    struct live live;
    struct lending lending;
    uint32_t calm_turns; /* the calling thread's: with VRAM to spare, and a slab to take again */

    /* Guarded by the mover's lock. */
    struct mover mover;
    struct residency residency;
    struct seeding seeding;
    struct slot_range loan;
    struct counters counters;
    struct recorder recorder;
};

/* In lease.c. Close it even if this fails. */
ds4p_status lending_open(ds4p_pager *pager, ds4p_error *error);
void lending_close(struct lending *lending);

/* In report.c: the pager's own part of its report, for `live`. */
json_t *pager_own_report(void *handle);
