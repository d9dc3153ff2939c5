/* Shares the memory of one full context among an engine's sequences, so that more of them take no
 * more VRAM. Each has a block with its rolling state and some room for rows. When one outgrows its
 * block, all are moved, and the spare room is shared out evenly. Those that do not fit are parked.
 *
 * Invariants:
 *  (1) A sequence that is not empty has a place, or is parked.
 *  (2) The places lie in the order of the list, and do not overlap.
 *  (3) A sequence that is alone has the whole pool, as the architecture laid it out.
 *
 * The device must be idle, with no drafts pending, and is so again on return. */
#pragma once

#include "runtime/sequence/sequence.h"

struct context_pool {
    /* Set these, and TAILQ_INIT() the list. */
    struct device *device;
    struct stream *stream;
    const struct state_layout *layout;
    uint32_t context;
    void *bounce; /* device memory that is free between steps */
    size_t bounce_bytes;

    TAILQ_HEAD(sequence_list, ds4p_sequence) sequences;
    uint64_t turn, parkings;
};

/* `sequence` starts zeroed. False if memory ran out; remove it either way. */
bool context_pool_add(struct context_pool *pool, ds4p_sequence *sequence);
void context_pool_remove(struct context_pool *pool, ds4p_sequence *sequence);

static inline struct device_state context_pool_state(const struct context_pool *pool,
                                                     const ds4p_sequence *sequence) {
    return (struct device_state){pool->device, pool->stream, &sequence->place};
}

/* What a sequence takes of the pool, with room for that length and a pass more. One always fits. */
size_t context_pool_bytes_for(const struct context_pool *pool, size_t length);

/* Gives each a place with room for that length and a pass more. They must fit. If the device
 * fails, every sequence that had a place is empty. */
ds4p_status context_pool_make_room(struct context_pool *pool, ds4p_sequence *const *sequences,
                                   const uint32_t *lengths, size_t count, ds4p_error *error);

/* Gives it a place if it is parked. */
ds4p_status context_pool_bring_back(struct context_pool *pool, ds4p_sequence *sequence,
                                    ds4p_error *error);

/* Afterwards the pool's memory may be freed. */
ds4p_status context_pool_park_all(struct context_pool *pool, ds4p_error *error);
