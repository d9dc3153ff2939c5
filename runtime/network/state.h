/* An architecture's sequence state, described so that the engine can save and restore it.
 *
 * lay_out() takes all that lasts between steps from these three functions. Each kind starts
 * with any content. Their addresses are those of a sequence that has the whole context to itself;
 * state_at() gives any sequence's. */
#pragma once

#include "kernels/ops.h"
#include "runtime/network/arena.h"

#include <stdbool.h>
#include <stdint.h>

enum { MOST_DRAFTS = DECODE_MAX_TOKENS - 1 };

struct state_region {
    size_t offset;
    size_t bytes;            /* of all of a rolling region; of a row of a growing one */
    size_t rows;             /* of a growing region, for the whole context */
    uint32_t tokens_per_row; /* 0 for a rolling region */
    bool outlasts_drafts;    /* taking drafts back needs no copy of it */
};

struct state_tally {
    uint32_t regions;
    size_t rolling_bytes, growing_bytes;
};

struct state_layout {
    struct arena arena;
    struct state_region *regions; /* NULL to count them only */
    uint32_t region_count;
    size_t undo_bytes; /* of a copy of what drafts overwrite */
    size_t growing_bytes;
    struct state_tally of_model; /* the regions after these are its draft head's */
};

static inline struct state_tally state_tally(const struct state_layout *state) {
    return (struct state_tally){state->region_count, state->arena.used - state->growing_bytes,
                                state->growing_bytes};
}

static inline void *state_take(struct state_layout *state, struct state_region region,
                               size_t bytes) {
    region.offset = state->arena.used;
    if (state->regions) state->regions[state->region_count] = region;
    state->region_count++;
    if (!region.outlasts_drafts) state->undo_bytes += arena_rounded(bytes);
    if (region.tokens_per_row) state->growing_bytes += arena_rounded(bytes);
    return arena_take(&state->arena, bytes);
}

/* Memory that steps overwrite: a recurrent state, a convolution's tail. Returning to an earlier
 * position needs a copy that was made there. To take drafts back, the engine restores one, and the
 * architecture's replay() brings it forward. */
static inline void *state_rolling(struct state_layout *state, size_t bytes) {
    return state_take(state, (struct state_region){.bytes = bytes}, bytes);
}

/* Rolling memory with room for MOST_DRAFTS rows besides those that a token reads, as in a ring of
 * keys. What drafts leave there does no harm. */
static inline void *state_ring(struct state_layout *state, size_t bytes) {
    return state_take(state, (struct state_region){.bytes = bytes, .outlasts_drafts = true}, bytes);
}

/* Rows that are only appended to, as in a KV cache. A sequence of n tokens has settled the first
 * n / tokens_per_row of them for good, and does not depend on what the others hold. */
static inline void *state_growing(struct state_layout *state, size_t rows, size_t row_bytes,
                                  uint32_t tokens_per_row) {
    struct state_region region = {.bytes = row_bytes,
                                  .rows = rows,
                                  .tokens_per_row = tokens_per_row,
                                  .outlasts_drafts = true};
    return state_take(state, region, rows * row_bytes);
}

/* Where a sequence's regions lie. They keep the layout's order, and growing ones may be shorter. */
struct state_place {
    const struct state_layout *layout;
    size_t *offsets; /* in the arena, by region */
    uint32_t room;   /* in tokens; 0 if the sequence has no place */
    bool is_as_laid_out;
};

/* `region` is what one of the three functions gave, or NULL. `place` is NULL in a dry step. */
void *state_at(const struct state_place *place, void *region);

static inline struct v4_rows rows_at(struct v4_rows rows, const struct state_place *place) {
    rows.data = state_at(place, rows.data);
    return rows;
}
