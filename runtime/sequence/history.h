/* A sequence's tokens, with whatever the host has of its state. Histories that began alike share
 * those copies. */
#pragma once

#include "runtime/sequence/state_copy.h"

enum { PAGE_TOKENS = 512, MOST_SNAPSHOTS = 32 };

struct history {
    ds4p_token *tokens;
    uint32_t length;
    uint32_t settled;           /* a prompt that shares this many tokens supersedes it */
    uint64_t last_used;         /* in prompts */
    struct saved_state **pages; /* the growing rows, PAGE_TOKENS at a time; NULL where unsaved */
    uint64_t *page_ids;         /* of whole pages that have been saved, if only to disk; else 0 */
    struct saved_state *snapshots[MOST_SNAPSHOTS]; /* the rolling state, by rising position */
    uint32_t snapshot_count;
    bool is_private;         /* it must not reach the disk */
    uint64_t archived_epoch; /* the archive's when it was given this; 0 if it has changed since */
};

static inline uint32_t pages_for(uint32_t tokens) {
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

/* The part that is page `index` of so many tokens. */
static inline struct state_part page_part(uint32_t index, uint32_t length) {
    uint32_t start = index * PAGE_TOKENS;
    return (struct state_part){false, start,
                               length - start < PAGE_TOKENS ? length : start + PAGE_TOKENS};
}

/* An empty history with room for `capacity` tokens. False if memory ran out. */
bool history_allocate(struct history *history, uint32_t capacity);
void history_free(struct history *history);

void history_append(struct history *history, const ds4p_token *tokens, uint32_t count);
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
/* Beyond the first two, one history's snapshots get a quarter of the budget. */
bool history_has_room_for_snapshot(const struct history *history, size_t bytes, size_t budget);

/* The id for a copy of that part of a live history: a whole page keeps its own. Any other follows
 * `last_id`. */
uint64_t history_id_for(struct history *history, struct state_part part, uint64_t *last_id);
