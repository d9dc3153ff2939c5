/* Carves buffers from one allocation. With a NULL base it only measures, so the code that lays
 * memory out is also the code that plans it. */
#pragma once

#include <stddef.h>

enum { ARENA_ALIGNMENT = 256 };

struct arena {
    char *base;
    size_t used;
};

static inline size_t arena_rounded(size_t bytes) {
    return (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
}

static inline void *arena_take(struct arena *arena, size_t bytes) {
    void *buffer = arena->base ? arena->base + arena->used : NULL;
    arena->used += arena_rounded(bytes);
    return buffer;
}

/* What is taken from now on lies over what was taken since `start`. Gives the end of that, for
 * arena_end_overlay(). */
static inline size_t arena_overlay(struct arena *arena, size_t start) {
    size_t end = arena->used;
    arena->used = start;
    return end;
}

static inline void arena_end_overlay(struct arena *arena, size_t end) {
    if (arena->used < end) arena->used = end;
}

static inline float *arena_floats(struct arena *arena, size_t rows, size_t cols) {
    return arena_take(arena, rows * cols * sizeof(float));
}
