/* The host's copies of sequence state. */
#pragma once

#include "ds4pager/engine.h"

#include <stdatomic.h>

/* The rolling regions, or else the rows that tokens [start, end) settle. */
struct state_part {
    bool is_rolling;
    uint32_t start, end;
};

struct charge {
    size_t *account; /* or NULL */
    size_t bytes;
};

/* A part of the state as it was after `part.end` tokens. It never changes. */
struct saved_state {
    struct state_part part;
    uint64_t id;         /* no other copy has it, here or on disk, unless it has the same bytes */
    uint32_t references; /* on the engine's thread */
    atomic_uint owners;  /* those as one, and each write that is queued */
    size_t bytes;
    struct charge charge; /* lasts while it has references */
    char packed[];
};

/* With one reference, and its contents unset. NULL if memory ran out. */
struct saved_state *saved_state_create(struct state_part part, uint64_t id, size_t bytes,
                                       struct charge charge);
/* These two take NULL too. */
struct saved_state *saved_state_share(struct saved_state *saved);
void saved_state_release(struct saved_state *saved);
/* Ends what raising `owners` began. Any thread may call it. */
void saved_state_disown(struct saved_state *saved);
