/* How often each expert is used, and how soon it is used again. An expert's distance is the number
 * of others used since its last use, so an LRU cache of C slots misses exactly when it is C or
 * more: one histogram gives the misses at every size.
 *
 * Each expert holds the stamp of its latest use, and its distance is the count of later stamps
 * that are held. When stamps run out they are renumbered, which is rare.
 *
 * Invariants:
 *  (1) Every expert holds one stamp, below `next`; those not yet used hold the oldest.
 *  (2) `held` marks exactly those stamps, and `block_counts` counts them, block by block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { REUSE_BINS = 128, REUSE_QUEUE = 4096 };

struct reuse {
    uint32_t keys, next, stamps;
    struct reuse_entry {
        uint32_t stamp, uses;
    } *entries; /* by key */
    uint64_t *held;
    uint32_t *block_counts;
    uint32_t bin_slots; /* the distances in one bin */
    uint64_t bins[REUSE_BINS];
    /* Between two layers the tables leave the processor's cache, so uses are counted in bulk. */
    uint32_t queue[REUSE_QUEUE], queued;
};

/* `experts_of_layer` is as in ds4p_layout. Free it even if this fails. */
bool reuse_init(struct reuse *reuse, uint32_t layers, uint32_t experts,
                const uint32_t *experts_of_layer);
void reuse_free(struct reuse *reuse);

void reuse_note(struct reuse *reuse, uint32_t key);

/* Brings `bins` and `uses` up to date. */
void reuse_flush(struct reuse *reuse);
