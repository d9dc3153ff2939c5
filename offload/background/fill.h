/* The background work after opening: preparing the slabs of RAM, and filling free slots. These
 * functions take the mover's lock themselves, unless they say otherwise. */
#pragma once

#include "offload/trace/recorder.h"

struct fill {
    /* Set these, and zero the rest. */
    struct mover *mover;
    const struct topology *topology;
    const uint32_t *order; /* every key */
    uint32_t keys;
    const struct recorder *recorder;

    struct thread preparer, filler;
    /* These are guarded by the mover's lock. */
    bool filling, stopping;
    uint32_t next; /* in `order` */
    uint64_t total_bytes;
};

/* Prepares the first slab now, so that a refusal to pin shows, and the rest in the background. */
ds4p_status fill_prepare_ram(struct fill *fill, ds4p_error *error);

/* As ds4p_pager_start_fill() and ds4p_pager_wait_fill(). */
void fill_start(struct fill *fill);
ds4p_status fill_wait(struct fill *fill, double seconds, uint64_t *done_bytes,
                      uint64_t *total_bytes, ds4p_error *error);

/* Does nothing to a fill that is zeroed. */
void fill_stop(struct fill *fill);

/* These two need the lock held, and give it up meanwhile. */

/* Prepares a slab of RAM. A failure breaks the mover. */
void fill_prepare_slab(struct fill *fill, uint32_t index);

/* Fills again, if that has ever been asked for. False if it must be tried later, since a fill that
 * is running may be past the experts that are missing. */
bool fill_again(struct fill *fill);
