/* An architecture's sequence state, described so that the engine can save and restore it.
 *
 * lay_out() takes all that lasts between steps from these two functions. Either kind starts with
 * any content. */
#pragma once

#include "runtime/network/arena.h"

#include <stdint.h>

struct state_region {
    size_t offset;
    size_t bytes;            /* of all of a rolling region; of a row of a growing one */
    uint32_t tokens_per_row; /* 0 for a rolling region */
};

struct state_layout {
    struct arena arena;
    struct state_region *regions; /* NULL to count them only */
    uint32_t region_count;
};

/* Memory that steps overwrite: a recurrent state, a convolution's tail, a ring of keys. Returning
 * to an earlier position needs a copy that was made there. */
static inline void *state_rolling(struct state_layout *state, size_t bytes) {
    if (state->regions)
        state->regions[state->region_count] = (struct state_region){state->arena.used, bytes, 0};
    state->region_count++;
    return arena_take(&state->arena, bytes);
}

/* Rows that are only appended to, as in a KV cache. A sequence of n tokens has settled the first
 * n / tokens_per_row of them for good, and does not depend on what the others hold. */
static inline void *state_growing(struct state_layout *state, size_t rows, size_t row_bytes,
                                  uint32_t tokens_per_row) {
    if (state->regions)
        state->regions[state->region_count] =
            (struct state_region){state->arena.used, row_bytes, tokens_per_row};
    state->region_count++;
    return arena_take(&state->arena, rows * row_bytes);
}
