/* Gives slabs of the RAM tier back when other programs need the memory, and takes them again when
 * that has eased. Pinned pages cannot be swapped, so otherwise everything else would be.
 *
 * Invariants:
 *  (1) A slab that is given back has all its slots withdrawn, and no lease or transfer uses them.
 *  (2) Each size class keeps the slots of two layers, or all that it has if they are fewer. */
#pragma once

#include "offload/background/fill.h"

struct pressure {
    struct mover *mover;
    struct fill *fill;
    const char *root;   /* as in platform/hardware.h */
    uint64_t low_bytes; /* with less available, slabs are given back */
    struct thread watcher;
    pthread_cond_t stop;
    bool stopping; /* guarded by the mover's lock */
};

/* After the mover is open, and before any slab has its pages. Keeps `fill` and `root`. */
ds4p_status pressure_start(struct pressure *pressure, struct fill *fill, const char *root,
                           ds4p_error *error);

/* Before the fill is stopped, since it may start one. */
void pressure_stop(struct pressure *pressure);
