/* Reads traces. */
#include "offload/trace/trace.h"

#include "base/error.h"
#include "base/units.h"
#include "offload/trace/lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEADER "# " TRACE_MAGIC " v1 model=NAME layers=L experts=E topk=K"

const char *const note_words[NOTE_KINDS] = {
    [NOTE_EXPERTS] = "experts",
    [NOTE_BYTES] = "bytes",
    [NOTE_VRAM_SLOTS] = "vram-slots",
    [NOTE_RAM_SLOTS] = "ram-slots",
    [NOTE_HELPER_SLOTS] = "helper-slots",
    [NOTE_REPEATS] = "repeats",
    [NOTE_TIERS] = "tiers",
    [NOTE_VRAM] = "vram",
    [NOTE_VRAM_PASSING] = "vram-passing",
    [NOTE_VRAM_DEMOTED] = "vram-demoted",
    [NOTE_RAM] = "ram",
    [NOTE_RAM_PASSING] = "ram-passing",
    [NOTE_RAM_DEMOTED] = "ram-demoted",
    [NOTE_HELPER] = "helper",
    [NOTE_HELPER_PASSING] = "helper-passing",
    [NOTE_SLOWNESS] = "slowness",
    [NOTE_FILL] = "fill",
    [NOTE_FILL_LEASED] = "fill-leased",
    [NOTE_FROM_RAM] = "from-ram",
    [NOTE_FROM_DISK] = "from-disk",
};

static const struct holding holdings[NOTE_KINDS] = {
    [NOTE_VRAM] = {STORE_MAIN, ROLE_RANKED},
    [NOTE_VRAM_PASSING] = {STORE_MAIN, ROLE_PASSING},
    [NOTE_VRAM_DEMOTED] = {STORE_MAIN, ROLE_DEMOTED},
    [NOTE_RAM] = {STORE_RAM, ROLE_RANKED},
    [NOTE_RAM_PASSING] = {STORE_RAM, ROLE_PASSING},
    [NOTE_RAM_DEMOTED] = {STORE_RAM, ROLE_DEMOTED},
};

enum note_kind note_of_holding(struct holding holding) {
    if (card_of_store(holding.store))
        return holding.role == ROLE_RANKED ? NOTE_HELPER : NOTE_HELPER_PASSING;
    for (enum note_kind kind = 0; kind < NOTE_KINDS; kind++)
        if (holdings[kind].store == holding.store && holdings[kind].role == holding.role)
            return kind;
    return NOTE_RAM; /* redundant, which follows from what VRAM holds */
}

static bool lists_helper(const struct note *note) {
    return note->kind == NOTE_HELPER || note->kind == NOTE_HELPER_PASSING;
}

bool holding_of_note(const struct note *note, struct holding *holding, size_t *first_key) {
    *holding = holdings[note->kind];
    *first_key = lists_helper(note);
    if (lists_helper(note))
        *holding = (struct holding){store_of_card(note->numbers[0]),
                                    note->kind == NOTE_HELPER ? ROLE_RANKED : ROLE_PASSING};
    return holding->role != ROLE_ABSENT;
}

struct reading {
    ds4p_trace *trace;
    struct lines lines;
    ds4p_phase phase;
    bool allows_repeats;
    size_t *named_in; /* by id: the last choice to name it, from 1 */
};

/* An array whose room is the power of two at or above `count`, with room for one more; or NULL. */
static void *with_room(void *array, size_t count, size_t item_bytes) {
    if (count & (count - 1)) return array;
    return reallocarray(array, count ? 2 * count : 1, item_bytes);
}

/* ---- The header ---- */

static const char *value_of(const char *word, const char *name) {
    return strncmp(word, name, strlen(name)) == 0 ? word + strlen(name) : NULL;
}

static ds4p_status check_version(struct lines *lines, ds4p_error *error) {
    bool found;
    do TRY(lines_next(lines, &found, error));
    while (found && !lines_count_words(lines));
    if (!found) return fail(error, DS4P_BAD_FILE, "%s is empty.", lines->path);
    const char *magic = lines_skip(lines, '#') ? lines_word(lines) : NULL;
    uint64_t version;
    if (!magic || strcmp(magic, TRACE_MAGIC) != 0 || !lines_skip(lines, 'v') ||
        !parse_number(lines_word(lines), UINT32_MAX, &version))
        return lines_fail(lines, error, "this is not a trace, which begins \"" HEADER "\".");
    if (version == TRACE_VERSION) return DS4P_OK;
    return fail(error, DS4P_UNSUPPORTED,
                "%s is a trace of version %" PRIu64 ", and ds4-pager %s reads version %d.",
                lines->path, version, ds4p_version(), TRACE_VERSION);
}

static ds4p_status read_header(struct reading *reading, ds4p_error *error) {
    struct lines *lines = &reading->lines;
    ds4p_trace_info *info = &reading->trace->info;
    TRY(check_version(lines, error));
    static const char *const names[] = {"layers=", "experts=", "topk="};
    uint64_t shape[3] = {0};
    for (const char *word, *value; (word = lines_word(lines));) {
        if ((value = value_of(word, "model=")) && !info->layers)
            snprintf(reading->trace->model, TRACE_NAME_BYTES, "%s", value);
        for (int i = 0; i < 3; i++)
            if ((value = value_of(word, names[i])) && !parse_number(value, MAX_EXPERTS, &shape[i]))
                shape[i] = 0;
    }
    uint32_t layers = shape[0], experts = shape[1], top_k = shape[2];
    if (!layers || !top_k || top_k > experts || shape[0] * shape[1] > MAX_EXPERTS)
        return lines_fail(lines, error,
                          "the header must be \"" HEADER "\", with K from 1 to E, and L times E "
                          "from 1 to %" PRIu64 ".",
                          MAX_EXPERTS);
    if (info->layers &&
        (layers != info->layers || experts != info->experts || top_k != info->top_k))
        return lines_fail(
            lines, error,
            "it has %u layer%s choosing %u of %u expert%s, and the first trace has %u choosing "
            "%u of %u. Give traces of one model.",
            layers, plural(layers), top_k, experts, plural(experts), info->layers, info->top_k,
            info->experts);
    if (info->layers) return DS4P_OK;
    info->layers = layers;
    info->experts = experts;
    info->top_k = top_k;
    info->total_experts = layers * experts;
    uint32_t *counts = reading->trace->experts_of_layer = calloc(layers, sizeof *counts);
    for (uint32_t layer = 0; counts && layer < layers; layer++) counts[layer] = experts;
    info->experts_of_layer = counts;
    reading->named_in = calloc(experts, sizeof *reading->named_in);
    return counts && reading->named_in ? DS4P_OK : fail_out_of_memory(error);
}

/* ---- Notes ---- */

/* Where the keys start among its numbers, or their count if it has none. */
static size_t keys_start(const struct note *note) {
    if (lists_helper(note) || note->kind == NOTE_FILL || note->kind == NOTE_FILL_LEASED) return 1;
    bool is_late = note->kind == NOTE_FROM_RAM || note->kind == NOTE_FROM_DISK;
    return is_late || holdings[note->kind].role != ROLE_ABSENT ? 0 : note->count;
}

static bool is_sound(const ds4p_trace_info *info, const struct note *note) {
    uint64_t keys = (uint64_t)info->layers * info->experts, least = 0, most = keys - 1;
    if (note->kind == NOTE_EXPERTS) {
        if (note->count != info->layers) return false;
        least = info->top_k;
        most = info->experts;
    } else if (note->kind == NOTE_BYTES) {
        if (note->count != info->layers) return false;
        least = 1;
        most = MAX_PART_BYTES;
    } else if (note->kind == NOTE_VRAM_SLOTS || note->kind == NOTE_RAM_SLOTS ||
               note->kind == NOTE_HELPER_SLOTS) {
        if (!note->count || note->count > info->layers) return false;
        least = info->top_k;
        most = keys;
    } else if (note->kind == NOTE_FILL || note->kind == NOTE_FILL_LEASED) {
        if (note->count != 2 || note->numbers[0] >= info->layers) return false;
    } else if (note->kind == NOTE_FROM_RAM || note->kind == NOTE_FROM_DISK) {
        if (note->count != 1) return false;
    } else if (lists_helper(note)) {
        if (!note->count || !note->numbers[0] || note->numbers[0] >= MAX_CARDS) return false;
    } else if (note->kind == NOTE_SLOWNESS) {
        if (!note->count || !note->numbers[0]) return false;
        most = MAX_SLOWNESS;
    }
    for (size_t i = lists_helper(note); i < note->count; i++)
        if (note->numbers[i] < least || note->numbers[i] > most) return false;
    for (size_t i = keys_start(note); i < note->count; i++)
        if (note->numbers[i] % info->experts >=
            info->experts_of_layer[note->numbers[i] / info->experts])
            return false;
    return true;
}

/* Only the first line after the first header can change the counts. */
static bool adopt_counts(ds4p_trace *trace, const struct note *note) {
    bool is_first = trace->note_count == 1 && !trace->info.tokens;
    trace->info.total_experts = 0;
    for (size_t layer = 0; layer < note->count; layer++) {
        if (!is_first && trace->experts_of_layer[layer] != note->numbers[layer]) return false;
        trace->info.total_experts += trace->experts_of_layer[layer] =
            (uint32_t)note->numbers[layer];
    }
    return true;
}

static ds4p_status read_note(struct reading *reading, enum note_kind kind, ds4p_error *error) {
    ds4p_trace *trace = reading->trace;
    struct lines *lines = &reading->lines;
    struct note *notes = with_room(trace->notes, trace->note_count, sizeof *notes);
    if (!notes) return fail_out_of_memory(error);
    trace->notes = notes;
    struct note *note = &notes[trace->note_count++];
    size_t count = lines_count_words(lines);
    *note = (struct note){kind, trace->info.tokens, count, calloc(count + 1, sizeof(uint64_t))};
    if (!note->numbers) return fail_out_of_memory(error);
    reading->allows_repeats |= kind == NOTE_REPEATS;
    bool numeric = true;
    for (size_t i = 0; numeric && i < count; i++)
        numeric = parse_number(lines_word(lines), UINT64_MAX, &note->numbers[i]);
    if (!numeric || !is_sound(&trace->info, note))
        return lines_fail(lines, error,
                          "this \"%s\" note does not fit the header. Remove the line.",
                          note_words[kind]);
    if (kind != NOTE_EXPERTS || adopt_counts(trace, note)) return DS4P_OK;
    return lines_fail(
        lines, error,
        "these counts of experts differ from those before. Give traces of one model.");
}

/* Words that we do not know are left for later versions. */
static ds4p_status read_comment(struct reading *reading, ds4p_error *error) {
    const char *word = lines_word(&reading->lines), *next = lines_word(&reading->lines);
    if (word && !next && strcmp(word, "prefill") == 0) reading->phase = DS4P_PHASE_PREFILL;
    if (word && !next && strcmp(word, "decode") == 0) reading->phase = DS4P_PHASE_DECODE;
    if (!word || !next || strcmp(word, NOTE_MARK) != 0) return DS4P_OK;
    for (enum note_kind kind = 0; kind < NOTE_KINDS; kind++)
        if (strcmp(next, note_words[kind]) == 0) return read_note(reading, kind, error);
    return DS4P_OK;
}

const struct note *trace_find_note(const ds4p_trace *trace, enum note_kind kind) {
    for (size_t i = 0; i < trace->note_count; i++)
        if (trace->notes[i].kind == kind) return &trace->notes[i];
    return NULL;
}

const struct note *trace_find_slots(const ds4p_trace *trace, uint32_t store) {
    if (!card_of_store(store)) return trace_find_note(trace, note_of_slots(store));
    uint32_t card = 0;
    for (size_t i = 0; i < trace->note_count && trace->notes[i].token == 0; i++)
        if (trace->notes[i].kind == NOTE_HELPER_SLOTS && ++card == card_of_store(store))
            return &trace->notes[i];
    return NULL;
}

/* ---- Tokens ---- */

static ds4p_status add_token(ds4p_trace *trace, size_t width, ds4p_error *error) {
    uint32_t *routing = with_room(trace->routing, trace->info.tokens, width * sizeof *routing);
    if (routing) trace->info.routing = trace->routing = routing;
    ds4p_phase *phases = with_room(trace->phases, trace->info.tokens, sizeof *phases);
    if (phases) trace->info.phases = trace->phases = phases;
    if (!routing || !phases) return fail_out_of_memory(error);
    trace->info.tokens++;
    return DS4P_OK;
}

static ds4p_status read_token(struct reading *reading, size_t words, ds4p_error *error) {
    ds4p_trace *trace = reading->trace;
    const ds4p_trace_info *info = &trace->info;
    struct lines *lines = &reading->lines;
    size_t width = (size_t)info->layers * info->top_k, first = info->tokens * width;
    if (words != width)
        return lines_fail(lines, error,
                          "a token needs %zu expert id%s with blanks between them (%u for each of "
                          "%u layer%s), and this has %zu.",
                          width, plural(width), info->top_k, info->layers, plural(info->layers),
                          words);
    TRY(add_token(trace, width, error));
    trace->phases[info->tokens - 1] = reading->phase;
    for (size_t i = 0; i < width; i++) {
        const char *word = lines_word(lines);
        uint64_t id;
        uint32_t last = info->experts_of_layer[i / info->top_k] - 1;
        if (!parse_number(word, last, &id))
            return lines_fail(lines, error, "\"%.40s\" is not an expert id from 0 to %u.", word,
                              last);
        size_t choice = (first + i) / info->top_k + 1;
        if (reading->named_in[id] == choice && !reading->allows_repeats)
            return lines_fail(lines, error, "layer %zu names expert %" PRIu64 " twice.",
                              i / info->top_k, id);
        reading->named_in[id] = choice;
        trace->routing[first + i] = (uint32_t)id;
    }
    return DS4P_OK;
}

static ds4p_status read_file(struct reading *reading, const char *path, ds4p_error *error) {
    struct lines *lines = &reading->lines;
    reading->phase = DS4P_PHASE_DECODE;
    reading->allows_repeats = false;
    TRY(lines_open(lines, path, error));
    TRY(read_header(reading, error));
    for (;;) {
        bool found;
        TRY(lines_next(lines, &found, error));
        if (!found) return DS4P_OK;
        size_t words = lines_count_words(lines);
        if (lines_skip(lines, '#'))
            TRY(read_comment(reading, error));
        else if (words)
            TRY(read_token(reading, words, error));
    }
}

/* ---- The public functions ---- */

ds4p_status ds4p_trace_open(const char *const *paths, size_t count, ds4p_trace **trace,
                            ds4p_error *error) {
    *trace = NULL;
    if (!count) return fail(error, DS4P_INVALID, "there is no trace to read. Name at least one.");
    struct reading reading = {.trace = calloc(1, sizeof *reading.trace)};
    if (!reading.trace) return fail_out_of_memory(error);
    reading.trace->info.model = reading.trace->model;
    ds4p_status status = DS4P_OK;
    for (size_t i = 0; status == DS4P_OK && i < count; i++) {
        status = read_file(&reading, paths[i], error);
        lines_close(&reading.lines);
    }
    free(reading.named_in);
    reading.trace->files = count;
    if (status == DS4P_OK && !reading.trace->info.tokens)
        status = fail(error, DS4P_BAD_FILE, "%s has a header but no tokens.", paths[0]);
    if (status == DS4P_OK)
        *trace = reading.trace;
    else
        ds4p_trace_close(reading.trace);
    return status;
}

const ds4p_trace_info *ds4p_trace_describe(const ds4p_trace *trace) {
    return &trace->info;
}

void ds4p_trace_close(ds4p_trace *trace) {
    if (!trace) return;
    for (size_t i = 0; i < trace->note_count; i++) free(trace->notes[i].numbers);
    free(trace->notes);
    free(trace->experts_of_layer);
    free(trace->routing);
    free(trace->phases);
    free(trace);
}
