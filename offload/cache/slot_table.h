/* One store's slots: which expert each holds, and how many pins it has.
 *
 *   FREE     -> HELD       slot_table_place()
 *   HELD     -> FREE       slot_table_remove(), unpinned
 *   HELD     -> ORPHANED   slot_table_remove(), pinned
 *   ORPHANED -> FREE       slot_table_unpin(), the last pin
 *
 * A withdrawn slot is out of service. It has a pin of its own, so once empty it stays ORPHANED.
 *
 * Invariants, checked by slot_table_check(), but for the order in (2):
 *  (1) slot_of and key_of are inverses, so an expert has at most one slot.
 *  (2) A pool's queue lists exactly its FREE slots, the longest free first.
 *  (3) The `pinned` flags and counts agree with the pins. */
#pragma once

#include "offload/policy/key_lists.h"

#define NO_SLOT UINT32_MAX

/* The slots of one size class. */
struct pool {
    uint32_t first, slots;
    uint32_t queue_head, free, pinned, withdrawn;
};

/* Adjacent slots of one pool. */
struct slot_range {
    uint32_t pool, first, count;
};

struct slot_table {
    uint32_t keys, slots, pool_count;
    struct pool *pools;
    uint32_t *slot_of;   /* by key */
    bool *pinned;        /* by key */
    uint32_t *key_of;    /* by slot */
    uint32_t *pins;      /* by slot */
    uint32_t *queues;    /* a ring for each pool */
    uint64_t departures; /* of experts from their slots, so far */
};

/* Free it even if this fails. */
bool slot_table_init(struct slot_table *table, uint32_t keys, const uint32_t *pool_slots,
                     uint32_t pool_count);
void slot_table_free(struct slot_table *table);

/* The pool must have a free slot. */
uint32_t slot_table_place(struct slot_table *table, uint32_t pool, uint32_t key);
void slot_table_remove(struct slot_table *table, uint32_t pool, uint32_t key);

/* Returns the expert's slot. */
uint32_t slot_table_pin(struct slot_table *table, uint32_t pool, uint32_t key);
void slot_table_unpin(struct slot_table *table, uint32_t pool, uint32_t slot);

/* Experts in the range stay there until they are removed. */
void slot_table_withdraw(struct slot_table *table, struct slot_range range);
void slot_table_reinstate(struct slot_table *table, struct slot_range range);

/* NULL, or the invariant that is broken. */
const char *slot_table_check(const struct slot_table *table);
