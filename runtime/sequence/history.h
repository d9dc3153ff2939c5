/* A sequence's tokens, with whatever the host has of its state. Histories that began alike share
 * those copies. */
#pragma once

#include "runtime/sequence/state_copy.h"

enum { PAGE_TOKENS = 512, MOST_SNAPSHOTS = 32 };

/* A part of the state as it was after `part.end` tokens. It never changes. */
struct saved_state {
    struct state_part part;
    uint32_t references;
    size_t bytes;
    size_t *account; /* counts the bytes while it lives */
    char packed[];
};

struct history {
    ds4p_token *tokens;
    uint32_t length;
    uint32_t settled;           /* a prompt that shares this many tokens supersedes it */
    uint64_t last_used;         /* in prompts */
    struct saved_state **pages; /* the growing rows, PAGE_TOKENS at a time; NULL where unsaved */
    struct saved_state *snapshots[MOST_SNAPSHOTS]; /* the rolling state, by rising position */
    uint32_t snapshot_count;
};

static inline uint32_t pages_for(uint32_t tokens) {
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

struct saved_state *saved_state_share(struct saved_state *saved);
void saved_state_release(struct saved_state *saved);

/* An empty history with room for `capacity` tokens. False if memory ran out. */
bool history_allocate(struct history *history, uint32_t capacity);
void history_free(struct history *history);

/* Keeps the first `length` tokens, and only the copies that lie wholly within them. */
void history_truncate(struct history *history, uint32_t length);
/* Makes `to` what truncating `from` would leave. */
void history_assign(struct history *to, const struct history *from, uint32_t length);

uint32_t history_common_prefix(const struct history *history, const ds4p_token *tokens,
                               size_t count);
/* The latest snapshot at or before `position`, or NULL. */
struct saved_state *history_snapshot_before(const struct history *history, uint32_t position);
/* Drops the snapshot that will be missed least. There must be one. */
void history_thin_snapshots(struct history *history);
