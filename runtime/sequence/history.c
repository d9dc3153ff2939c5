#include "runtime/sequence/history.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool history_allocate(struct history *history, uint32_t capacity) {
    *history = (struct history){.tokens = calloc(capacity, sizeof *history->tokens),
                                .pages = calloc(pages_for(capacity), sizeof(struct saved_state *)),
                                .page_ids = calloc(pages_for(capacity), sizeof *history->page_ids)};
    if (history->tokens && history->pages && history->page_ids) return true;
    history_free(history);
    return false;
}

void history_free(struct history *history) {
    if (history->pages) history_truncate(history, 0);
    free(history->tokens);
    free((void *)history->pages);
    free(history->page_ids);
    *history = (struct history){0};
}

void history_append(struct history *history, const ds4p_token *tokens, uint32_t count) {
    memmove(history->tokens + history->length, tokens, count * sizeof *tokens);
    history->length += count;
    history->archived_epoch = 0;
}

void history_truncate(struct history *history, uint32_t length) {
    for (uint32_t i = length / PAGE_TOKENS; i < pages_for(history->length); i++) {
        saved_state_release(history->pages[i]);
        history->pages[i] = NULL;
        history->page_ids[i] = 0;
    }
    while (history->snapshot_count > 0 &&
           history->snapshots[history->snapshot_count - 1]->part.end > length)
        saved_state_release(history->snapshots[--history->snapshot_count]);
    if (length != history->length) history->archived_epoch = 0;
    history->length = length;
    if (history->settled > length) history->settled = length;
}

void history_assign(struct history *to, const struct history *from, uint32_t length) {
    history_truncate(to, 0);
    memcpy(to->tokens, from->tokens, length * sizeof *to->tokens);
    to->length = length;
    to->settled = from->settled < length ? from->settled : length;
    to->last_used = from->last_used;
    to->is_private = from->is_private;
    to->archived_epoch = length == from->length ? from->archived_epoch : 0;
    for (uint32_t i = 0; i < length / PAGE_TOKENS; i++) {
        to->pages[i] = saved_state_share(from->pages[i]);
        to->page_ids[i] = from->page_ids[i];
    }
    for (uint32_t i = 0; i < from->snapshot_count && from->snapshots[i]->part.end <= length; i++)
        to->snapshots[to->snapshot_count++] = saved_state_share(from->snapshots[i]);
}

uint32_t history_common_prefix(const struct history *history, const ds4p_token *tokens,
                               size_t count) {
    uint32_t common = 0;
    while (common < history->length && common < count && history->tokens[common] == tokens[common])
        common++;
    return common;
}

struct saved_state *history_snapshot_before(const struct history *history, uint32_t position) {
    for (uint32_t i = history->snapshot_count; i-- > 0;)
        if (history->snapshots[i]->part.end <= position) return history->snapshots[i];
    return NULL;
}

/* Prompts mostly branch near either end: after the system prompt, or in the latest turns. So the
 * loss is the gap that a snapshot would leave, over its distance from the nearer end. */
void history_thin_snapshots(struct history *history) {
    struct saved_state **snapshots = history->snapshots;
    uint32_t victim = 0;
    double least = INFINITY;
    for (uint32_t i = 0; i + 1 < history->snapshot_count; i++) {
        double position = snapshots[i]->part.end, before = i ? snapshots[i - 1]->part.end : 0;
        double loss = (snapshots[i + 1]->part.end - before) /
                      (fmin(position, history->length - position) + 1);
        if (loss < least) {
            least = loss;
            victim = i;
        }
    }
    saved_state_release(snapshots[victim]);
    for (history->snapshot_count--; victim < history->snapshot_count; victim++)
        snapshots[victim] = snapshots[victim + 1];
}

bool history_has_room_for_snapshot(const struct history *history, size_t bytes, size_t budget) {
    uint32_t count = history->snapshot_count;
    return count < 2 || (count < MOST_SNAPSHOTS && count * bytes <= budget / 4);
}

uint64_t history_id_for(struct history *history, struct state_part part, uint64_t *last_id) {
    if (part.is_rolling || part.end - part.start < PAGE_TOKENS) return ++*last_id;
    uint64_t *id = &history->page_ids[part.start / PAGE_TOKENS];
    if (!*id) *id = ++*last_id;
    return *id;
}
