/* Invariants:
 *  (1) The pool has the state of each sequence's `live` tokens.
 *  (2) A page of a live history is whole, and has what the pool has. It is saved only when another
 *      history first needs it.
 *  (3) A held history has every page; its last may be partial.
 *  (4) bytes <= budget. What does not fit goes to the archive, or is evaluated again if it is
 * wanted.
 */
#include "runtime/sequence/prompt_cache.h"

#include "base/bounds.h"
#include "base/error.h"
#include "runtime/sequence/archived_history.h"

#include <math.h>
#include <string.h>

static const uint64_t DEFAULT_BUDGET = 2ULL << 30;

/* Within a prompt, so that little is lost if it is cancelled or later edited. */
enum { SNAPSHOT_SPACING = 512 };

uint64_t prompt_cache_budget(uint64_t asked_for) {
    return asked_for ? asked_for : DEFAULT_BUDGET;
}

void prompt_cache_init(struct prompt_cache *cache, struct context_pool *pool, uint64_t budget) {
    cache->pool = pool;
    cache->budget = prompt_cache_budget(budget);
    cache->rolling_bytes = state_part_charge(pool->layout, (struct state_part){.is_rolling = true});
}

void prompt_cache_free(struct prompt_cache *cache) {
    archive_close(&cache->archive);
    while (cache->held_count > 0) history_free(&cache->held[--cache->held_count]);
}

/* ---- The budget ---- */

static struct history take_held(struct prompt_cache *cache, uint32_t index) {
    struct history taken = cache->held[index];
    cache->held[index] = cache->held[--cache->held_count];
    return taken;
}

/* The tokens that it alone has, over its age. So a long conversation outlasts many short ones. */
static double worth(const struct prompt_cache *cache, const struct history *history) {
    uint32_t shared = 0;
    for (uint32_t i = 0; i < cache->held_count; i++) {
        if (&cache->held[i] == history) continue;
        uint32_t common = history_common_prefix(&cache->held[i], history->tokens, history->length);
        if (common > shared) shared = common;
    }
    return (history->length - shared) / (double)(cache->prompts - history->last_used + 1);
}

static void let_go(struct prompt_cache *cache, struct history *history) {
    history_archive(cache, history, NULL);
    history_free(history);
}

/* False if none is worth less than `ceiling`. */
static bool evict_held(struct prompt_cache *cache, double ceiling) {
    uint32_t victim = MOST_HELD;
    for (uint32_t i = 0; i < cache->held_count; i++) {
        double value = worth(cache, &cache->held[i]);
        if (value >= ceiling) continue;
        ceiling = value;
        victim = i;
    }
    if (victim == MOST_HELD) return false;
    struct history evicted = take_held(cache, victim);
    let_go(cache, &evicted);
    return true;
}

static ds4p_status copy(const struct prompt_cache *cache, const ds4p_sequence *sequence,
                        struct saved_state *saved, enum copy_direction direction,
                        ds4p_error *error) {
    struct device_state state = context_pool_state(cache->pool, sequence);
    return state_copy(&state, saved->part, direction, saved->packed, error);
}

/* Leaves `saved` NULL if room cannot be made at the cost of histories worth less than `ceiling`. */
static ds4p_status save(struct prompt_cache *cache, ds4p_sequence *sequence, struct state_part part,
                        double ceiling, struct saved_state **saved, ds4p_error *error) {
    size_t bytes = state_part_charge(cache->pool->layout, part);
    *saved = NULL;
    if (bytes > cache->budget) return DS4P_OK;
    while (cache->bytes + bytes > cache->budget)
        if (!evict_held(cache, ceiling)) return DS4P_OK;
    struct saved_state *made = saved_state_create(
        part, history_id_for(&sequence->live, part, &cache->last_id),
        state_part_bytes(cache->pool->layout, part), (struct charge){&cache->bytes, bytes});
    if (!made) return DS4P_OK;
    ds4p_status status = copy(cache, sequence, made, COPY_TO_HOST, error);
    if (status == DS4P_OK)
        *saved = made;
    else
        saved_state_release(made);
    return status;
}

/* ---- Snapshots ---- */

static uint32_t snapshot_position(const struct history *history, uint32_t at_most) {
    const struct saved_state *snapshot = history_snapshot_before(history, at_most);
    return snapshot ? snapshot->part.end : 0;
}

ds4p_status prompt_cache_snapshot(struct prompt_cache *cache, ds4p_sequence *sequence,
                                  ds4p_error *error) {
    struct history *live = &sequence->live;
    size_t bytes = cache->rolling_bytes;
    if (bytes == 0 || snapshot_position(live, live->length) == live->length) return DS4P_OK;
    while (!history_has_room_for_snapshot(live, bytes, cache->budget)) history_thin_snapshots(live);
    struct saved_state *saved;
    struct state_part part = {.is_rolling = true, .end = live->length};
    TRY(save(cache, sequence, part, INFINITY, &saved, error));
    while (!saved && live->snapshot_count > 0) {
        history_thin_snapshots(live);
        TRY(save(cache, sequence, part, INFINITY, &saved, error));
    }
    if (saved) live->snapshots[live->snapshot_count++] = saved;
    return DS4P_OK;
}

ds4p_status prompt_cache_append(struct prompt_cache *cache, ds4p_sequence *sequence,
                                const ds4p_token *tokens, uint32_t count, ds4p_error *error) {
    struct history *live = &sequence->live;
    history_append(live, tokens, count);
    bool is_due = sequence->reading.prompt.count > 0 &&
                  live->length - snapshot_position(live, live->length) >= SNAPSHOT_SPACING;
    return is_due ? prompt_cache_snapshot(cache, sequence, error) : DS4P_OK;
}

/* Gives the device the rolling state at the live history's end, where it has a snapshot. */
static ds4p_status restore_rolling(struct prompt_cache *cache, ds4p_sequence *sequence,
                                   ds4p_error *error) {
    struct saved_state *snapshot = history_snapshot_before(&sequence->live, sequence->live.length);
    return snapshot ? copy(cache, sequence, snapshot, COPY_TO_DEVICE, error) : DS4P_OK;
}

/* The nearest that a history can be put to `position`, from below. */
static uint32_t reachable(const struct prompt_cache *cache, const struct history *history,
                          uint32_t position) {
    return cache->rolling_bytes ? snapshot_position(history, position) : position;
}

void prompt_cache_recover(struct prompt_cache *cache, ds4p_sequence *sequence) {
    struct history *live = &sequence->live;
    history_truncate(live, reachable(cache, live, live->length));
    if (restore_rolling(cache, sequence, NULL) != DS4P_OK) history_truncate(live, 0);
}

/* ---- Holding ---- */

/* Takes over `history`. */
static void add_held(struct prompt_cache *cache, struct history *history) {
    if (history->length > 0 &&
        (cache->held_count < MOST_HELD || evict_held(cache, worth(cache, history))))
        cache->held[cache->held_count++] = *history;
    else
        let_go(cache, history);
}

/* Makes `held` as much of the sequence's first `wanted` tokens as there is room for. */
static ds4p_status copy_to_host(struct prompt_cache *cache, ds4p_sequence *sequence,
                                uint32_t wanted, double ceiling, struct history *held,
                                ds4p_error *error) {
    struct history *live = &sequence->live;
    struct saved_state *tail = NULL;
    uint32_t length = 0;
    *held = (struct history){0};
    for (uint32_t i = 0; length < wanted; i++) {
        struct state_part part = page_part(i, wanted);
        struct saved_state **page = part.end - part.start == PAGE_TOKENS ? &live->pages[i] : &tail;
        if (!*page) TRY(save(cache, sequence, part, ceiling, page, error));
        if (!*page) break;
        length = part.end;
    }
    if (length == 0 || !history_allocate(held, length)) {
        saved_state_release(tail);
        return DS4P_OK;
    }
    history_assign(held, live, length);
    if (tail) held->pages[length / PAGE_TOKENS] = tail;
    return DS4P_OK;
}

ds4p_status prompt_cache_hold(struct prompt_cache *cache, ds4p_sequence *sequence,
                              ds4p_error *error) {
    struct history *live = &sequence->live, held;
    double ceiling = worth(cache, live);
    if (ceiling == 0 || cache->prompts == 0) return DS4P_OK; /* such a caller never asks for it */
    TRY(prompt_cache_snapshot(cache, sequence, error));
    TRY(copy_to_host(cache, sequence, live->length, ceiling, &held, error));
    if (reachable(cache, &held, held.length) < live->length) {
        history_archive(cache, live, sequence);
        held.archived_epoch = live->archived_epoch;
    }
    add_held(cache, &held);
    return DS4P_OK;
}

/* ---- Resuming ---- */

struct resumption {
    struct prompt_cache *cache;
    ds4p_sequence *sequence;
    const ds4p_token *tokens;
    uint32_t count, most, shared;
    bool is_private;
    /* The best source so far, and what it gives. With neither, it is the sequence. */
    uint32_t length;
    const struct history *held;
    ds4p_sequence *neighbour;
};

static uint32_t note_common(struct resumption *resumption, uint32_t common) {
    common = smaller(common, resumption->most);
    resumption->shared = larger(resumption->shared, common);
    return common;
}

static uint32_t offer_of(struct resumption *resumption, const struct history *history,
                         bool is_live) {
    uint32_t common = note_common(
        resumption, history_common_prefix(history, resumption->tokens, resumption->count));
    return is_live && common == history->length ? common
                                                : reachable(resumption->cache, history, common);
}

static void search_memory(struct resumption *resumption) {
    struct prompt_cache *cache = resumption->cache;
    resumption->length = offer_of(resumption, &resumption->sequence->live, true);
    for (const struct history *held = cache->held; held < cache->held + cache->held_count; held++) {
        uint32_t length = offer_of(resumption, held, false);
        if (length <= resumption->length) continue;
        resumption->length = length;
        resumption->held = held;
    }
    ds4p_sequence *other;
    TAILQ_FOREACH(other, &cache->pool->sequences, link) {
        uint32_t length = offer_of(resumption, &other->live, true);
        if (length <= resumption->length) continue;
        resumption->length = length;
        resumption->neighbour = other;
    }
}

/* Takes the source out of the list, where it could be evicted to make room for the sequence. */
static ds4p_status take_source(struct resumption *resumption, struct history *source,
                               ds4p_error *error) {
    struct prompt_cache *cache = resumption->cache;
    ds4p_sequence *neighbour = resumption->neighbour;
    if (!neighbour) {
        if (resumption->held) *source = take_held(cache, resumption->held - cache->held);
        return DS4P_OK;
    }
    TRY(context_pool_bring_back(cache->pool, neighbour, error));
    if (resumption->length == neighbour->live.length)
        TRY(prompt_cache_snapshot(cache, neighbour, error));
    TRY(copy_to_host(cache, neighbour, resumption->length, INFINITY, source, error));
    TRY(context_pool_bring_back(cache->pool, resumption->sequence, error));
    source->settled = 0; /* the neighbour has it still, so it is not to be held */
    resumption->length = reachable(cache, source, source->length);
    if (resumption->length > offer_of(resumption, &resumption->sequence->live, true))
        return DS4P_OK;
    history_free(source);
    resumption->length = offer_of(resumption, &resumption->sequence->live, true);
    return DS4P_OK;
}

static bool supersedes(const struct resumption *resumption, const struct history *history) {
    return history_common_prefix(history, resumption->tokens, resumption->count) >=
           history->settled;
}

static ds4p_status make_room(struct resumption *resumption, ds4p_error *error) {
    return context_pool_make_room(resumption->cache->pool, &resumption->sequence,
                                  &resumption->count, 1, error);
}

static ds4p_status restore_held(struct resumption *resumption, const struct history *held,
                                ds4p_error *error) {
    ds4p_sequence *sequence = resumption->sequence;
    struct history *live = &sequence->live;
    uint32_t same = 0;
    while (same < smaller(resumption->length, live->length) / PAGE_TOKENS &&
           live->page_ids[same] == held->page_ids[same])
        same++;
    history_truncate(live, same * PAGE_TOKENS);
    TRY(make_room(resumption, error));
    for (uint32_t i = same; i < pages_for(resumption->length); i++)
        TRY(copy(resumption->cache, sequence, held->pages[i], COPY_TO_DEVICE, error));
    history_assign(live, held, resumption->length);
    return restore_rolling(resumption->cache, sequence, error);
}

/* Moves to the prefix of `source`, or of the sequence itself if that is empty. */
static ds4p_status move_to(struct resumption *resumption, const struct history *source,
                           ds4p_error *error) {
    struct prompt_cache *cache = resumption->cache;
    ds4p_sequence *sequence = resumption->sequence;
    struct history *live = &sequence->live;
    if (!source->length && resumption->length == live->length) return make_room(resumption, error);
    /* Holding takes a snapshot, which may displace the one that is about to be needed. */
    struct saved_state *needed =
        source->length ? NULL
                       : saved_state_share(history_snapshot_before(live, resumption->length));
    ds4p_status status =
        supersedes(resumption, live) ? DS4P_OK : prompt_cache_hold(cache, sequence, error);
    if (status == DS4P_OK && source->length) return restore_held(resumption, source, error);
    history_truncate(live, resumption->length);
    if (status == DS4P_OK) status = make_room(resumption, error);
    if (status == DS4P_OK && needed) status = copy(cache, sequence, needed, COPY_TO_DEVICE, error);
    saved_state_release(needed);
    return status;
}

static ds4p_status resume_from_memory(struct resumption *resumption, ds4p_error *error) {
    struct history source = {0};
    struct history *live = &resumption->sequence->live;
    search_memory(resumption);
    ds4p_status status = take_source(resumption, &source, error);
    /* What a private prompt supersedes would otherwise never be saved. */
    if (status == DS4P_OK && resumption->is_private) {
        if (supersedes(resumption, live))
            history_archive(resumption->cache, live, resumption->sequence);
        if (supersedes(resumption, &source)) history_archive(resumption->cache, &source, NULL);
    }
    if (status == DS4P_OK) status = move_to(resumption, &source, error);
    if (!supersedes(resumption, &source))
        add_held(resumption->cache, &source);
    else
        history_free(&source);
    return status;
}

/* The one that gives most, if that is more than the sequence has. However little more: the
 * prefix decides the bits, and must not depend on where a conversation lies. */
static const struct archived *search_disk(struct resumption *resumption, uint32_t *length) {
    const struct prompt_cache *cache = resumption->cache;
    const struct history *live = &resumption->sequence->live;
    const struct archived *best = NULL;
    *length = live->length;
    for (size_t i = 0; i < cache->archive.conversations.count; i++) {
        const struct archived *archived = &cache->archive.conversations.items[i];
        uint32_t common = note_common(
            resumption, archived_common_prefix(archived, resumption->tokens, resumption->count));
        uint32_t offer = archived_reachable(cache, archived, common);
        if (offer <= *length) continue;
        *length = offer;
        best = archived;
    }
    return best;
}

/* Each try that fails forgets a conversation. */
static ds4p_status resume_from_disk(struct resumption *resumption, ds4p_error *error) {
    struct prompt_cache *cache = resumption->cache;
    const struct archived *archived;
    for (uint32_t length; (archived = search_disk(resumption, &length));) {
        if (!archive_prepare_to_read(&cache->archive, archived)) continue;
        uint32_t before = resumption->sequence->live.length;
        TRY(history_load(cache, resumption->sequence, archived, length, error));
        cache->tokens_from_disk += less(resumption->sequence->live.length, before);
    }
    return DS4P_OK;
}

static ds4p_status resume(struct resumption *resumption, ds4p_error *error) {
    struct prompt_cache *cache = resumption->cache;
    TRY(resume_from_memory(resumption, error));
    if (!cache->archive.options.folder) return DS4P_OK;
    TRY(resume_from_disk(resumption, error));
    struct device_state state = context_pool_state(cache->pool, resumption->sequence);
    return resumption->sequence->live.length > 0 ? DS4P_OK : state_wipe(&state, error);
}

ds4p_status prompt_cache_resume(struct prompt_cache *cache, ds4p_sequence *sequence,
                                const ds4p_prompt *prompt, uint32_t *shared, ds4p_error *error) {
    struct resumption resumption = {.cache = cache,
                                    .sequence = sequence,
                                    .tokens = prompt->tokens,
                                    .count = prompt->count,
                                    .most = prompt->fresh ? 0 : prompt->count - 1,
                                    .is_private = prompt->is_private};
    ds4p_status status = resume(&resumption, error);
    if (status != DS4P_OK) sequence_empty(sequence);
    *shared = resumption.shared;
    sequence->live.is_private = prompt->is_private;
    sequence->live.last_used = ++cache->prompts;
    cache->reused_tokens += sequence->live.length;
    return status;
}
