#include "offload/trace/replay.h"

#include "base/error.h"
#include "offload/cache/seeding.h"
#include "offload/policy/belady.h"

#include <stdlib.h>
#include <string.h>

struct replay {
    const ds4p_trace *trace;
    struct residency *residency;
    struct replay_settings settings;
    struct replay_counts *counts;
    size_t note; /* the next to follow */
    struct seeding seeding;
    struct moves moves;
    struct placement *lease; /* open until the next is wanted, or a note says otherwise */
    uint32_t leased;
    uint8_t *source;    /* by key: the tier that its next use counts under, at best */
    uint32_t *next_use; /* for Belady, by use: the next token to decode with that expert */
    bool *is_wanted;    /* by id, and */
    uint32_t *wanted;   /* in a list: a layer's experts for a prompt */
    uint32_t *chosen;   /* and its last tokens' choices, as [SEED_TOKENS][top_k] */
};

static size_t first_use(const struct replay *replay, size_t token, uint32_t layer) {
    return (token * replay->trace->info.layers + layer) * replay->trace->info.top_k;
}

static uint32_t key_of_use(const struct replay *replay, size_t use) {
    const ds4p_trace_info *info = &replay->trace->info;
    return use / info->top_k % info->layers * info->experts + info->routing[use];
}

static void count_moves(struct replay *replay, bool for_decoding) {
    const struct catalog *catalog = replay->residency->catalog;
    for (uint32_t i = 0; i < replay->moves.count; i++) {
        const struct move *move = &replay->moves.list[i];
        replay->counts->moves[move->kind] += for_decoding;
        replay->counts->bytes_moved[move->kind] += catalog->ranges[move->key].bytes;
    }
}

static void release(struct replay *replay) {
    if (replay->leased) residency_release(replay->residency, replay->lease, replay->leased);
    replay->leased = 0;
}

/* Every tier has room for top_k experts, and no other lease is open. */
static void acquire(struct replay *replay, ds4p_phase phase, uint32_t count) {
    residency_acquire(replay->residency, phase, replay->lease, count, &replay->moves);
    replay->leased = count;
    count_moves(replay, phase == DS4P_PHASE_DECODE);
}

/* ---- Belady's foresight ---- */

static void foretell(const struct replay *replay, uint32_t key, uint32_t token) {
    for (uint32_t store = 0; store < replay->residency->stores; store++)
        belady_foretell(replay->residency->ranking[store], key, token);
}

static bool look_ahead(struct replay *replay) {
    const ds4p_trace_info *info = &replay->trace->info;
    size_t keys = (size_t)info->layers * info->experts, width = first_use(replay, 1, 0);
    uint32_t *upcoming = calloc(keys, sizeof *upcoming);
    replay->next_use = calloc(info->tokens * width, sizeof *replay->next_use);
    bool allocated = upcoming && replay->next_use;
    for (size_t key = 0; allocated && key < keys; key++) upcoming[key] = NEVER;
    for (size_t use = info->tokens * width; allocated && use-- > 0;) {
        if (info->phases[use / width] != DS4P_PHASE_DECODE) continue;
        replay->next_use[use] = upcoming[key_of_use(replay, use)];
        upcoming[key_of_use(replay, use)] = use / width;
    }
    for (size_t key = 0; allocated && key < keys; key++) foretell(replay, key, upcoming[key]);
    free(upcoming);
    return allocated;
}

/* ---- The recorded run's notes ---- */

static void empty_tiers(struct replay *replay) {
    release(replay);
    residency_clear(replay->residency);
}

/* The layer that a note must be followed before. */
static uint64_t layer_of_note(const struct replay *replay, const struct note *note) {
    if (note->kind == NOTE_FILL || note->kind == NOTE_FILL_LEASED) return note->numbers[0];
    bool is_late = note->kind == NOTE_FROM_RAM || note->kind == NOTE_FROM_DISK;
    return is_late ? note->numbers[0] / replay->trace->info.experts : 0;
}

static void rate_links(struct residency *residency, const struct note *note) {
    for (uint32_t card = 0; card < note->count && card < residency->cards; card++)
        if (note->numbers[card])
            residency->slowness[card] = note->numbers[card];
        else
            residency_drop_card(residency, card);
}

static void follow_note(struct replay *replay, const struct note *note) {
    struct holding holding;
    size_t first_key;
    if (note->kind == NOTE_TIERS) {
        empty_tiers(replay);
    } else if (holding_of_note(note, &holding, &first_key)) {
        for (size_t i = first_key; i < note->count && holding.store < replay->residency->stores;
             i++)
            residency_restore(replay->residency, holding.store, note->numbers[i], holding.role);
    } else if (note->kind == NOTE_SLOWNESS) {
        rate_links(replay->residency, note);
    } else if (note->kind == NOTE_FILL || note->kind == NOTE_FILL_LEASED) {
        if (note->kind == NOTE_FILL) release(replay);
        residency_fill(replay->residency, note->numbers[1], &replay->moves);
        count_moves(replay, false);
    } else if (note->kind == NOTE_FROM_RAM || note->kind == NOTE_FROM_DISK) {
        replay->source[note->numbers[0]] =
            note->kind == NOTE_FROM_RAM ? DS4P_TIER_RAM : DS4P_TIER_DISK;
    }
}

static void follow_notes(struct replay *replay, size_t token, uint32_t layer) {
    for (; replay->settings.follows_notes && replay->note < replay->trace->note_count;
         replay->note++) {
        const struct note *note = &replay->trace->notes[replay->note];
        if (note->token > token || (note->token == token && layer_of_note(replay, note) > layer))
            return;
        /* Notes before a prompt are left over: the tiers are listed afresh after it. */
        if (note->token == token) follow_note(replay, note);
    }
}

/* ---- Tokens ---- */

static void decode_layer(struct replay *replay, size_t token, uint32_t layer) {
    uint32_t top_k = replay->trace->info.top_k, count = 0;
    size_t first = first_use(replay, token, layer);
    follow_notes(replay, token, layer);
    release(replay);
    for (uint32_t i = 0; i < top_k; i++) {
        uint32_t key = key_of_use(replay, first + i);
        uint32_t same = 0;
        while (same < count && replay->lease[same].key != key) same++;
        replay->lease[same] =
            (struct placement){.key = key, .on_host = replay->settings.on_host, .any_card = true};
        count += same == count;
        if (replay->next_use) foretell(replay, key, replay->next_use[first + i]);
    }
    acquire(replay, DS4P_PHASE_DECODE, count);
    for (const struct placement *expert = replay->lease; expert < replay->lease + count; expert++) {
        ds4p_tier source = replay->source[expert->key];
        if (source < expert->found) source = expert->found;
        replay->counts->found[layer][source]++;
        card_tally_add(replay->counts->cards, expert, source);
        replay->source[expert->key] = DS4P_TIER_VRAM;
    }
}

/* Resident experts go first, since a miss could evict them. */
static uint32_t list_wanted(struct replay *replay, size_t token, size_t end, uint32_t layer) {
    const ds4p_trace_info *info = &replay->trace->info;
    for (; token < end; token++)
        for (uint32_t i = 0; i < info->top_k; i++)
            replay->is_wanted[info->routing[first_use(replay, token, layer) + i]] = true;
    uint32_t count = 0;
    for (ds4p_tier tier = DS4P_TIER_VRAM; tier <= DS4P_TIER_DISK; tier++)
        for (uint32_t id = 0; id < info->experts; id++) {
            if (!replay->is_wanted[id]) continue;
            struct placement expert = {.key = layer * info->experts + id};
            deal(replay->residency, &expert, 1);
            if (expert.found != tier) continue;
            replay->is_wanted[id] = false;
            replay->wanted[count++] = id;
        }
    return count;
}

static void sweep_layer(struct replay *replay, size_t token, size_t end, uint32_t layer) {
    const ds4p_trace_info *info = &replay->trace->info;
    uint32_t count = list_wanted(replay, token, end, layer);
    uint32_t seeds = end - token < SEED_TOKENS ? end - token : SEED_TOKENS;
    for (size_t i = 0; i < seeds; i++)
        memcpy(replay->chosen + i * info->top_k,
               info->routing + first_use(replay, end - seeds + i, layer),
               info->top_k * sizeof *replay->chosen);
    seeding_sow(&replay->seeding,
                &(struct seeds){layer, replay->wanted, count, replay->chosen, seeds});
    for (uint32_t next = 0; next < count;) {
        uint32_t taken = 0;
        while (taken < info->top_k && next < count)
            replay->lease[taken++] =
                (struct placement){.key = layer * info->experts + replay->wanted[next++]};
        acquire(replay, DS4P_PHASE_PREFILL, taken);
        release(replay);
    }
    residency_leave_layer(replay->residency, layer);
}

/* A prompt goes through the layers once, as a single chunk. */
static void sweep(struct replay *replay, size_t token, size_t end) {
    release(replay);
    residency_begin_sweep(replay->residency);
    for (uint32_t layer = 0; layer < replay->trace->info.layers; layer++)
        sweep_layer(replay, token, end, layer);
    seeding_finish(&replay->seeding);
    residency_end_sweep(replay->residency);
}

static void play(struct replay *replay) {
    const ds4p_trace_info *info = &replay->trace->info;
    for (size_t token = 0, end; token < info->tokens; token = end) {
        end = token + 1;
        if (info->phases[token] == DS4P_PHASE_DECODE) {
            for (uint32_t layer = 0; layer < info->layers; layer++)
                decode_layer(replay, token, layer);
        } else {
            while (end < info->tokens && info->phases[end] == DS4P_PHASE_PREFILL) end++;
            sweep(replay, token, end);
        }
        replay->counts->tokens[info->phases[token]] += end - token;
    }
}

ds4p_status replay_trace(const ds4p_trace *trace, struct residency *residency,
                         struct replay_settings settings, struct replay_counts *counts,
                         ds4p_error *error) {
    const ds4p_trace_info *info = &trace->info;
    struct replay replay = {
        .trace = trace,
        .residency = residency,
        .settings = settings,
        .counts = counts,
        .moves.list = calloc((size_t)info->top_k * MOVES_PER_EXPERT, sizeof(struct move)),
        .lease = calloc(info->top_k, sizeof *replay.lease),
        .source = calloc((size_t)info->layers * info->experts, sizeof *replay.source),
        .is_wanted = calloc(info->experts, sizeof *replay.is_wanted),
        .wanted = calloc(info->experts, sizeof *replay.wanted),
        .chosen = calloc((size_t)SEED_TOKENS * info->top_k, sizeof *replay.chosen),
    };
    bool ready = replay.moves.list && replay.lease && replay.source && replay.is_wanted &&
                 replay.wanted && replay.chosen && seeding_init(&replay.seeding, residency) &&
                 (residency->policy != &belady_policy || look_ahead(&replay));
    if (ready) play(&replay);
    free(replay.moves.list);
    free(replay.lease);
    free(replay.source);
    free(replay.next_use);
    free(replay.is_wanted);
    free(replay.wanted);
    free(replay.chosen);
    seeding_free(&replay.seeding);
    return ready ? DS4P_OK : fail_out_of_memory(error);
}
