/* Invariants:
 *  (1) The device has the state of live.tokens.
 *  (2) A page of the live history is whole, and has what the device has. It is saved only when
 *      another history first needs it.
 *  (3) A held history has every page; its last may be partial.
 *  (4) bytes <= budget. What does not fit is not kept, and is evaluated again if it is wanted. */
#include "runtime/sequence/sequence.h"

#include "base/bounds.h"
#include "base/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t DEFAULT_BUDGET = 2ULL << 30;

/* Within a prompt, so that little is lost if it is cancelled or later edited. */
enum { SNAPSHOT_SPACING = 512 };

ds4p_status sequence_init(struct sequence *sequence, struct device_state state, uint32_t context,
                          uint64_t budget, ds4p_error *error) {
    sequence->state = state;
    sequence->budget = budget ? budget : DEFAULT_BUDGET;
    sequence->rolling_bytes =
        state_part_bytes(state.layout, (struct state_part){.is_rolling = true});
    return history_allocate(&sequence->live, context) ? DS4P_OK : fail_out_of_memory(error);
}

void sequence_free(struct sequence *sequence) {
    history_free(&sequence->live);
    while (sequence->held_count > 0) history_free(&sequence->held[--sequence->held_count]);
}

/* ---- The budget ---- */

static struct history take_held(struct sequence *sequence, uint32_t index) {
    struct history taken = sequence->held[index];
    sequence->held[index] = sequence->held[--sequence->held_count];
    return taken;
}

/* The tokens that it alone has, over its age. So a long conversation outlasts many short ones. */
static double worth(const struct sequence *sequence, const struct history *history) {
    uint32_t shared = 0;
    for (uint32_t i = 0; i < sequence->held_count; i++) {
        if (&sequence->held[i] == history) continue;
        uint32_t common =
            history_common_prefix(&sequence->held[i], history->tokens, history->length);
        if (common > shared) shared = common;
    }
    return (history->length - shared) / (double)(sequence->prompts - history->last_used + 1);
}

/* False if none is worth less than `ceiling`. */
static bool evict_held(struct sequence *sequence, double ceiling) {
    uint32_t victim = MOST_HELD;
    for (uint32_t i = 0; i < sequence->held_count; i++) {
        double value = worth(sequence, &sequence->held[i]);
        if (value >= ceiling) continue;
        ceiling = value;
        victim = i;
    }
    if (victim == MOST_HELD) return false;
    struct history evicted = take_held(sequence, victim);
    history_free(&evicted);
    return true;
}

/* Leaves `saved` NULL if room cannot be made at the cost of histories worth less than `ceiling`. */
static ds4p_status save(struct sequence *sequence, struct state_part part, double ceiling,
                        struct saved_state **saved, ds4p_error *error) {
    size_t bytes = state_part_bytes(sequence->state.layout, part);
    *saved = NULL;
    if (bytes > sequence->budget) return DS4P_OK;
    while (sequence->bytes + bytes > sequence->budget)
        if (!evict_held(sequence, ceiling)) return DS4P_OK;
    struct saved_state *copy = malloc(sizeof *copy + bytes);
    if (!copy) return DS4P_OK;
    *copy = (struct saved_state){part, 1, bytes, &sequence->bytes};
    sequence->bytes += bytes;
    ds4p_status status = state_copy(&sequence->state, part, COPY_TO_HOST, copy->packed, error);
    if (status == DS4P_OK)
        *saved = copy;
    else
        saved_state_release(copy);
    return status;
}

static ds4p_status restore(struct sequence *sequence, struct saved_state *saved,
                           ds4p_error *error) {
    return state_copy(&sequence->state, saved->part, COPY_TO_DEVICE, saved->packed, error);
}

/* ---- Snapshots ---- */

static uint32_t snapshot_position(const struct history *history, uint32_t at_most) {
    const struct saved_state *snapshot = history_snapshot_before(history, at_most);
    return snapshot ? snapshot->part.end : 0;
}

ds4p_status sequence_snapshot(struct sequence *sequence, ds4p_error *error) {
    struct history *live = &sequence->live;
    size_t bytes = sequence->rolling_bytes;
    if (bytes == 0 || snapshot_position(live, live->length) == live->length) return DS4P_OK;
    /* Beyond the first two, one history's snapshots get a quarter of the budget. */
    while (live->snapshot_count == MOST_SNAPSHOTS ||
           (live->snapshot_count >= 2 && live->snapshot_count * bytes > sequence->budget / 4))
        history_thin_snapshots(live);
    struct saved_state *saved;
    struct state_part part = {.is_rolling = true, .end = live->length};
    TRY(save(sequence, part, INFINITY, &saved, error));
    while (!saved && live->snapshot_count > 0) {
        history_thin_snapshots(live);
        TRY(save(sequence, part, INFINITY, &saved, error));
    }
    if (saved) live->snapshots[live->snapshot_count++] = saved;
    return DS4P_OK;
}

ds4p_status sequence_append(struct sequence *sequence, const ds4p_token *tokens, uint32_t count,
                            ds4p_error *error) {
    struct history *live = &sequence->live;
    memcpy(live->tokens + live->length, tokens, count * sizeof *tokens);
    live->length += count;
    bool is_due = sequence->snapshots_chunks &&
                  live->length - snapshot_position(live, live->length) >= SNAPSHOT_SPACING;
    return is_due ? sequence_snapshot(sequence, error) : DS4P_OK;
}

/* Gives the device the rolling state at the live history's end, where it has a snapshot. */
static ds4p_status restore_rolling(struct sequence *sequence, ds4p_error *error) {
    struct saved_state *snapshot = history_snapshot_before(&sequence->live, sequence->live.length);
    return snapshot ? restore(sequence, snapshot, error) : DS4P_OK;
}

/* The nearest that a history can be put to `position`, from below. */
static uint32_t reachable(const struct sequence *sequence, const struct history *history,
                          uint32_t position) {
    return sequence->rolling_bytes ? snapshot_position(history, position) : position;
}

void sequence_recover(struct sequence *sequence) {
    struct history *live = &sequence->live;
    history_truncate(live, reachable(sequence, live, live->length));
    if (restore_rolling(sequence, NULL) != DS4P_OK) history_truncate(live, 0);
}

/* ---- Changing conversations ---- */

/* Takes over `history`. */
static void add_held(struct sequence *sequence, struct history *history) {
    if (history->length > 0 &&
        (sequence->held_count < MOST_HELD || evict_held(sequence, worth(sequence, history))))
        sequence->held[sequence->held_count++] = *history;
    else
        history_free(history);
}

/* Copies as much of the live history to the host as there is room for. */
static ds4p_status hold_live(struct sequence *sequence, ds4p_error *error) {
    struct history *live = &sequence->live, copy;
    double ceiling = worth(sequence, live);
    if (ceiling == 0) return DS4P_OK;
    TRY(sequence_snapshot(sequence, error));
    uint32_t length = 0;
    for (; length + PAGE_TOKENS <= live->length; length += PAGE_TOKENS) {
        struct saved_state **page = &live->pages[length / PAGE_TOKENS];
        struct state_part part = {.start = length, .end = length + PAGE_TOKENS};
        if (!*page) TRY(save(sequence, part, ceiling, page, error));
        if (!*page) break;
    }
    struct saved_state *tail = NULL;
    if (length < live->length && live->length - length < PAGE_TOKENS)
        TRY(save(sequence, (struct state_part){false, length, live->length}, ceiling, &tail,
                 error));
    if (!history_allocate(&copy, live->length)) {
        saved_state_release(tail);
        return DS4P_OK;
    }
    history_assign(&copy, live, tail ? live->length : length);
    if (tail) copy.pages[length / PAGE_TOKENS] = tail;
    add_held(sequence, &copy);
    return DS4P_OK;
}

void sequence_salvage(struct sequence *sequence) {
    if (sequence->prompts == 0) return; /* this caller would never ask for it */
    sequence_recover(sequence);
    hold_live(sequence, NULL);
}

static ds4p_status restore_held(struct sequence *sequence, const struct history *held,
                                uint32_t length, ds4p_error *error) {
    for (uint32_t i = 0; i < pages_for(length); i++)
        if (held->pages[i] != sequence->live.pages[i])
            TRY(restore(sequence, held->pages[i], error));
    history_assign(&sequence->live, held, length);
    return restore_rolling(sequence, error);
}

/* Moves to `length` tokens of `source`, or of the live history if that is NULL. */
static ds4p_status move_to(struct sequence *sequence, const struct history *source, uint32_t length,
                           bool holds_live, ds4p_error *error) {
    struct history *live = &sequence->live;
    if (!source && length == live->length) return DS4P_OK;
    /* Holding takes a snapshot, which may displace the one that is about to be needed. */
    struct saved_state *needed =
        source ? NULL : saved_state_share(history_snapshot_before(live, length));
    ds4p_status status = holds_live ? hold_live(sequence, error) : DS4P_OK;
    if (status == DS4P_OK && source) return restore_held(sequence, source, length, error);
    history_truncate(live, length);
    if (status == DS4P_OK && needed) status = restore(sequence, needed, error);
    saved_state_release(needed);
    return status;
}

ds4p_status sequence_resume(struct sequence *sequence, const ds4p_token *tokens, uint32_t count,
                            uint32_t most, uint32_t *shared, ds4p_error *error) {
    struct history *live = &sequence->live;
    uint32_t common = history_common_prefix(live, tokens, count);
    bool holds_live = common < live->settled;
    *shared = smaller(common, most);
    uint32_t length = *shared == live->length ? *shared : reachable(sequence, live, *shared);
    uint32_t best = MOST_HELD;
    for (uint32_t i = 0; i < sequence->held_count; i++) {
        common = smaller(history_common_prefix(&sequence->held[i], tokens, count), most);
        if (common > *shared) *shared = common;
        if (reachable(sequence, &sequence->held[i], common) <= length) continue;
        length = reachable(sequence, &sequence->held[i], common);
        best = i;
    }

    /* Out of the list, it cannot be evicted to make room for the live history. */
    struct history source = best < MOST_HELD ? take_held(sequence, best) : (struct history){0};
    ds4p_status status =
        move_to(sequence, source.length ? &source : NULL, length, holds_live, error);
    if (history_common_prefix(&source, tokens, count) < source.settled)
        add_held(sequence, &source);
    else
        history_free(&source);
    if (status != DS4P_OK) history_truncate(live, 0);
    live->last_used = ++sequence->prompts;
    sequence->reused_tokens += live->length;
    return status;
}
