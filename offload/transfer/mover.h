/* Performs the moves that residency lists, as early as their slots allow.
 *
 *   WAITING -> STARTED   mover_advance(): a read is given to the disk, a copy is queued on its lane
 *   STARTED -> ended     the disk reports, or the lane's ticket is finished
 *   either  -> failed    its destination is spoiled, and residency forgets the expert there
 *
 * Invariants, of which mover_check() checks all that shows on the host:
 *  (1) The transfers that touch a slot form a chain in the order submitted, and start in it.
 *  (2) A read starts once those before it have ended. A copy starts once reads before it have
 *      ended and copies before it have started; its stream waits for those, and for the slot's
 *      fence. So no stream ever waits for work that is not yet queued. Nor can it wait for another
 *      card's, so a copy on another card must have ended.
 *  (3) A transfer is at least as urgent as any that waits for it.
 *  (4) Nothing is copied from a spoiled slot, or lent out of one.
 *  (5) Nothing starts on a dropped card. Its transfers fail in their turn, as (1) requires.
 *
 * The lock guards the mover, its residency, and whatever else says so. Every function but
 * mover_open(), mover_close() and mover_lock() needs it held. It is taken before the disk's. */
#pragma once

#include "offload/cache/residency.h"
#include "offload/transfer/disk.h"
#include "offload/transfer/fences.h"
#include "offload/transfer/lane.h"
#include "offload/transfer/slabs.h"
#include "offload/transfer/tray.h"

struct transfer {
    struct disk_read read; /* first, since the disk hands it back; copies use its image */
    struct move move;
    enum urgency urgency;
    bool started;
    uint64_t ticket;
    struct transfer *before[TIERS], *after[TIERS]; /* in the chain of each of its slots */
    TAILQ_ENTRY(transfer) link;
};

TAILQ_HEAD(transfer_list, transfer);

enum damage {
    DAMAGE_NONE,
    DAMAGE_FAILED,
    DAMAGE_STRANDED, /* only a dropped card was in the way, so another try will do */
};

struct slot_traffic {
    struct transfer *last;   /* of its chain */
    struct transfer *writer; /* the last one that fills it, until that ends */
    uint64_t fence;          /* of the last lease that lent it to kernels */
    enum damage spoiled;     /* if the last writer to leave the waiting list failed */
};

/* A lane, and a thread that waits for its copies only when someone needs to know. */
struct channel {
    struct mover *mover;
    uint32_t card;
    struct lane lane;
    struct transfer_list started;
    uint64_t wanted; /* a ticket */
    pthread_cond_t called;
    struct thread watcher;
};

/* The ways to and from one card. */
struct port {
    struct channel uploads, write_backs;
    struct stream *kernels; /* a helper's */
};

struct mover {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* on CLOCK_MONOTONIC */
    struct residency *residency;
    struct slabs *slabs;  /* by store */
    uint32_t ready_slabs; /* of RAM */
    struct jitter jitter;
    struct disk *disk;
    struct fallbacks *fallbacks;
    struct port ports[MAX_CARDS];
    struct fences fences; /* of the main card */
    struct tray tray;     /* likewise */
    struct slot_traffic *slots[MAX_STORES];
    struct transfer_list waiting, reading, unused;
    uint32_t active, unused_count, dropped_cards;
    struct fill_traffic {
        uint32_t active;
        uint64_t bytes_read;
        ds4p_error error;
    } fill;
    ds4p_error failure; /* the latest transfer's to fail */
    ds4p_error broken;  /* why nothing can be trusted any more, if its status is set */
    bool closing;
};

/* Keeps its arguments. Close it even if this fails. */
ds4p_status mover_open(struct mover *mover, struct residency *residency, struct slabs *slabs,
                       struct files *files, ds4p_io io, struct fallbacks *fallbacks,
                       ds4p_error *error);

/* Waits for what has started, and drops the rest. */
void mover_close(struct mover *mover);

static inline void mover_lock(struct mover *mover) {
    pthread_mutex_lock(&mover->lock);
}

static inline void mover_unlock(struct mover *mover) {
    pthread_mutex_unlock(&mover->lock);
}

/* Wakes those who wait for a transfer, a release or the end of a sweep. */
static inline void mover_signal(struct mover *mover) {
    pthread_cond_broadcast(&mover->changed);
}

/* These three give up the lock meanwhile. The first two wait for that signal. */
void mover_wait(struct mover *mover);
/* False once the deadline, from clock_deadline(), has passed. */
bool mover_wait_until(struct mover *mover, const struct timespec *deadline);
/* As condition_sleep(). */
bool mover_sleep(struct mover *mover, pthread_cond_t *condition, const bool *stopping,
                 double seconds);

/* Makes sure that the moves of so many experts can be submitted. */
ds4p_status mover_reserve(struct mover *mover, uint32_t experts, ds4p_error *error);
void mover_submit(struct mover *mover, const struct moves *moves);

/* A lease waits for whatever fills this slot. */
void mover_demand(struct mover *mover, uint32_t store, uint32_t slot);

/* Starts every transfer that can start, and signals. Call it after the two above. */
void mover_advance(struct mover *mover);

/* Copies to a tray at once, from a slot of RAM that holds its expert. Keep that slot pinned until
 * mover_clear_tray(), which waits for the copy if it has to. */
ds4p_status mover_fill_tray(struct mover *mover, struct tray tray, uint32_t ram_slot,
                            ds4p_error *error);
void mover_clear_tray(struct mover *mover);

/* Takes a helper out of service, as a fallback, unless it is out already; and advances. */
void mover_drop_card(struct mover *mover, uint32_t card, device_fault fault);

/* Notices the copies that have ended, without waiting. */
void mover_poll(struct mover *mover);

/* Has a signal given when this transfer, if it has started, ends. */
void mover_watch(struct mover *mover, const struct transfer *transfer);

/* Waits until every transfer has ended, giving up the lock meanwhile. Fails as mover_status(). */
ds4p_status mover_settle(struct mover *mover, ds4p_error *error);

/* Waits for all that is queued on the main card's upload stream. Fails as mover_status(). */
ds4p_status mover_drain_uploads(struct mover *mover, ds4p_error *error);

/* The tier that an expert counts under: where a prefetch still in flight is coming from. */
ds4p_tier mover_source(const struct mover *mover, struct location at);

/* Whether a card's copies of this slot go through its driver's staging buffers. */
bool mover_is_staged(const struct mover *mover, uint32_t ram_slot, uint32_t card);

/* Fails if the mover is broken. */
ds4p_status mover_status(const struct mover *mover, ds4p_error *error);

/* NULL, or the invariant that is broken. Debug builds run it whenever the mover advances. */
const char *mover_check(const struct mover *mover);
