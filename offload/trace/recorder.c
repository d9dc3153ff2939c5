#include "offload/trace/recorder.h"

#include "base/bounds.h"
#include "base/error.h"
#include "offload/trace/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char PREFILL[] = "prefill", DECODE[] = "decode";

static void begin_note(const struct recorder *recorder, enum note_kind kind) {
    fprintf(recorder->file, "# " NOTE_MARK " %s", note_words[kind]);
}

static void add_number(const struct recorder *recorder, uint64_t number) {
    fprintf(recorder->file, " %" PRIu64, number);
}

static void end_line(const struct recorder *recorder) {
    fputc('\n', recorder->file);
}

/* A server may run for days before it closes the trace. */
static void stop(struct recorder *recorder, int cause) {
    if (recorder->failure) return;
    recorder->failure = cause;
    if (!recorder->fallbacks) return;
    char text[768];
    snprintf(text, sizeof text, "the trace %s has stopped (%s)", recorder->path, strerror(cause));
    fallback_announce(recorder->fallbacks, FALLBACK_NO_TRACE, text);
}

static void flush(struct recorder *recorder) {
    if (fflush(recorder->file) != 0 || ferror(recorder->file)) stop(recorder, errno ? errno : EIO);
}

/* ---- Tokens ---- */

static void mark_phase(struct recorder *recorder, const char *phase) {
    if (recorder->marked == phase) return;
    if (recorder->marked == DECODE) end_line(recorder);
    fprintf(recorder->file, "# %s\n", phase);
    recorder->marked = phase;
}

static bool make_room(struct recorder *recorder, const struct catalog *catalog, uint32_t tokens) {
    if (tokens <= recorder->room) return true;
    free(recorder->rows);
    recorder->rows =
        calloc((size_t)tokens * catalog->model_layers, catalog->top_k * sizeof(uint32_t));
    recorder->room = recorder->rows ? tokens : 0;
    if (!recorder->rows) stop(recorder, ENOMEM);
    return recorder->rows;
}

/* A table of experts by token id may name one twice, which a trace must announce. */
static void note_repeats(struct recorder *recorder, const uint32_t *choice, size_t top_k) {
    for (size_t i = 0; i < top_k; i++)
        for (size_t j = 0; j < i && !recorder->has_repeats; j++) {
            if (choice[i] != choice[j]) continue;
            begin_note(recorder, NOTE_REPEATS);
            end_line(recorder);
            recorder->has_repeats = true;
        }
}

/* `chosen` is [tokens][each]. Tokens are written once their last layer is known. */
static void add_layer(struct recorder *recorder, const struct catalog *catalog, uint32_t layer,
                      const uint32_t *chosen, size_t tokens, size_t each) {
    if (recorder->failure || !make_room(recorder, catalog, tokens)) return;
    size_t top_k = catalog->top_k, width = catalog->model_layers * top_k;
    for (size_t token = 0; token < tokens; token++) {
        uint32_t *choice = recorder->rows + token * width + layer * top_k;
        for (size_t i = 0; i < top_k; i++) choice[i] = chosen[token * each + i % each];
        note_repeats(recorder, choice, top_k);
    }
    if (layer + 1 < catalog->model_layers) return;
    for (size_t i = 0; i < tokens * width; i++)
        fprintf(recorder->file, "%u%c", recorder->rows[i], (i + 1) % width ? ' ' : '\n');
    flush(recorder);
}

void record_prompt(struct recorder *recorder, const struct catalog *catalog, uint32_t layer,
                   const uint32_t *chosen, uint32_t tokens) {
    recorder->in_step = false;
    mark_phase(recorder, PREFILL);
    add_layer(recorder, catalog, layer, chosen, tokens, catalog->top_k);
}

/* ---- The tiers' contents ---- */

/* Neighbours with one role share a line. `open` is the kind of the line in hand, or NOTE_KINDS. */
static void add_resident(const struct recorder *recorder, const struct residency *residency,
                         uint32_t store, uint32_t key, enum note_kind *open) {
    if (catalog_is_for_drafts(residency->catalog, key)) return;
    enum note_kind kind = note_of_holding((struct holding){store, residency->roles[store][key]});
    if (kind != *open && *open != NOTE_KINDS) end_line(recorder);
    if (kind != *open) begin_note(recorder, kind);
    if (kind != *open && card_of_store(store)) add_number(recorder, card_of_store(store));
    *open = kind;
    add_number(recorder, key);
}

static void note_store(const struct recorder *recorder, const struct residency *residency,
                       uint32_t store) {
    const struct policy *policy = residency->policy;
    const struct key_lists *order = policy->order ? policy->order(residency->ranking[store]) : NULL;
    const struct key_lists *expendable = &residency->expendable[store];
    enum note_kind open = NOTE_KINDS;
    for (uint32_t key = NO_KEY; (key = key_lists_after(expendable, key)) != NO_KEY;)
        add_resident(recorder, residency, store, key, &open);
    for (uint32_t key = NO_KEY; order && (key = key_lists_after(order, key)) != NO_KEY;)
        add_resident(recorder, residency, store, key, &open);
    for (uint32_t key = 0; !order && key < residency->tables[store].keys; key++)
        if (residency->roles[store][key] == ROLE_RANKED)
            add_resident(recorder, residency, store, key, &open);
    if (open != NOTE_KINDS) end_line(recorder);
}

static void note_tiers(struct recorder *recorder, const struct residency *residency) {
    begin_note(recorder, NOTE_TIERS);
    end_line(recorder);
    for (uint32_t store = 0; store < residency->stores; store++)
        note_store(recorder, residency, store);
    recorder->in_step = true;
}

static void note_links(struct recorder *recorder, const struct residency *residency) {
    uint32_t slowness[MAX_CARDS] = {0};
    for (uint32_t card = 0; card < residency->cards; card++)
        slowness[card] = residency->dropped[card] ? 0 : residency->slowness[card];
    if (residency->cards == 1 ||
        (recorder->in_step && memcmp(slowness, recorder->slowness, sizeof slowness) == 0))
        return;
    memcpy(recorder->slowness, slowness, sizeof slowness);
    begin_note(recorder, NOTE_SLOWNESS);
    for (uint32_t card = 0; card < residency->cards; card++) add_number(recorder, slowness[card]);
    end_line(recorder);
}

static void note_if_late(const struct recorder *recorder, const struct mover *mover, uint32_t key) {
    struct location at = residency_find(mover->residency, key);
    ds4p_tier source = mover_source(mover, at);
    if (source == at.tier) return;
    begin_note(recorder, source == DS4P_TIER_RAM ? NOTE_FROM_RAM : NOTE_FROM_DISK);
    add_number(recorder, key);
    end_line(recorder);
}

void record_request(struct recorder *recorder, const struct mover *mover,
                    const ds4p_request *request) {
    if (!recorder->file) return;
    const struct catalog *catalog = mover->residency->catalog;
    if (request->phase != DS4P_PHASE_DECODE) {
        recorder->in_step = false;
        return;
    }
    if (!request->count || request->layer >= catalog->model_layers) return;
    if (request->layer != recorder->layer) recorder->in_step = false; /* a token was given up */
    mark_phase(recorder, DECODE);
    note_links(recorder, mover->residency);
    if (!recorder->in_step) note_tiers(recorder, mover->residency);
    for (uint32_t i = 0; i < request->count; i++)
        note_if_late(recorder, mover, request->layer * catalog->experts + request->ids[i]);
    add_layer(recorder, catalog, request->layer, request->ids, 1, request->count);
    recorder->layer = (request->layer + 1) % catalog->model_layers;
}

void record_fill(const struct recorder *recorder, const struct residency *residency, uint32_t key) {
    if (!recorder->file || !recorder->in_step || catalog_is_for_drafts(residency->catalog, key))
        return;
    const struct pool *ram = &residency->tables[STORE_RAM].pools[residency_pool(residency, key)];
    begin_note(recorder, ram->pinned > ram->withdrawn ? NOTE_FILL_LEASED : NOTE_FILL);
    add_number(recorder, recorder->layer);
    add_number(recorder, key);
    end_line(recorder);
}

/* ---- Starting and ending ---- */

/* A replay has no draft layers, and so no use for slots that only they could fill. */
static uint32_t slots_for_model(const struct residency *residency, uint32_t store, uint32_t pool) {
    const struct catalog *catalog = residency->catalog;
    uint32_t members = 0;
    for (uint32_t layer = 0; layer < catalog->model_layers; layer++)
        if (catalog->class_of_layer[layer] == pool) members += catalog->experts_of_layer[layer];
    return smaller(residency->tables[store].pools[pool].slots, members);
}

static void write_header(struct recorder *recorder, const struct residency *residency,
                         const char *model) {
    const struct catalog *catalog = residency->catalog;
    fprintf(recorder->file, "# " TRACE_MAGIC " v%d model=", TRACE_VERSION);
    for (size_t i = 0; model[i] && i + 1 < TRACE_NAME_BYTES; i++)
        fputc(model[i] > ' ' && model[i] <= '~' ? model[i] : '-', recorder->file);
    fprintf(recorder->file,
            "%s layers=%u experts=%u topk=%u\n# Recorded by ds4-pager %s with the policy %s.\n",
            *model ? "" : "unnamed", catalog->model_layers, catalog->experts, catalog->top_k,
            ds4p_version(), residency->policy->name);
    if (catalog->model_experts < catalog->model_layers * catalog->experts) {
        begin_note(recorder, NOTE_EXPERTS);
        for (uint32_t layer = 0; layer < catalog->model_layers; layer++)
            add_number(recorder, catalog->experts_of_layer[layer]);
        end_line(recorder);
    }
    begin_note(recorder, NOTE_BYTES);
    uint32_t pools = 0; /* any that only draft layers use come last */
    for (uint32_t layer = 0; layer < catalog->model_layers; layer++) {
        add_number(recorder, catalog->classes[catalog->class_of_layer[layer]].expert_bytes);
        pools += catalog->class_of_layer[layer] == pools;
    }
    end_line(recorder);
    for (uint32_t store = 0; store < residency->stores; store++) {
        begin_note(recorder, note_of_slots(store));
        for (uint32_t pool = 0; pool < pools; pool++)
            add_number(recorder, slots_for_model(residency, store, pool));
        end_line(recorder);
    }
    flush(recorder);
}

ds4p_status recorder_close(struct recorder *recorder, ds4p_error *error) {
    if (recorder->file && fclose(recorder->file) != 0 && !recorder->failure)
        recorder->failure = errno;
    ds4p_status status = DS4P_OK;
    if (recorder->failure)
        status = fail(error, DS4P_IO, "cannot write the trace %s: %s.", recorder->path,
                      strerror(recorder->failure));
    free(recorder->path);
    free(recorder->rows);
    return status;
}

ds4p_status recorder_open(struct recorder *recorder, const struct residency *residency,
                          const char *path, const char *model, struct fallbacks *fallbacks,
                          ds4p_error *error) {
    *recorder = (struct recorder){.path = strdup(path)};
    if (!recorder->path) return fail_out_of_memory(error);
    if ((recorder->file = fopen(path, "we")))
        write_header(recorder, residency, model);
    else
        recorder->failure = errno;
    recorder->fallbacks = fallbacks;
    return recorder->failure ? recorder_close(recorder, error) : DS4P_OK;
}
