/* A sequence of tokens, whose state is in the context pool or parked on the host. */
#pragma once

#include "runtime/sequence/history.h"

#include <stdlib.h>
#include <sys/queue.h>

enum { MOST_STOPS = 4 };

/* A prompt that is being read, and may have paused. Its tokens wait in `live`, past the end. */
struct reading {
    ds4p_prompt prompt; /* its count is 0 if there is none */
    size_t reused;
    /* Tokens between two stops have one arithmetic, however they are cut. */
    struct reading_stop {
        uint32_t position;
        bool takes_snapshot;
    } stops[MOST_STOPS];
    uint32_t stop_count, next_stop, last_position; /* the last is where it stopped before */
};

struct ds4p_sequence {
    ds4p_engine *engine;
    struct history live; /* without the drafts that have not been kept */
    struct reading reading;
    const float *logits; /* NULL while it is empty; else the latest pass's, or `kept_logits` */
    float *kept_logits;

    /* The pool's. */
    struct state_place place;
    char *parked; /* the rolling state and then the rows, or NULL */
    uint64_t last_turn;
    uint32_t next_room;
    size_t *next_offsets;
    TAILQ_ENTRY(ds4p_sequence) link;
};

static inline void sequence_empty(ds4p_sequence *sequence) {
    history_truncate(&sequence->live, 0);
    sequence->reading.prompt.count = 0;
    sequence->logits = NULL;
    free(sequence->parked);
    sequence->parked = NULL;
}
