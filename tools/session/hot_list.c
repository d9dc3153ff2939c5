#include "tools/session/hot_list.h"

#include "base/text.h"
#include "platform/program/memory_stream.h"
#include "tools/io/files.h"
#include "tools/report/query.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FORMAT "ds4-pager hot list"
enum { VERSION = 1, NAME_BYTES = 65 };

/* Uses count for half once so many more tokens have been decoded. */
static const double HALF_LIFE_TOKENS = 4096;
/* Added to the tokens seen, so that a few do not make an expert seem certain. */
static const double DOUBT_TOKENS = 16;
static const double MAX_COUNT = 1e15;
/* Smaller counts are dropped, which keeps the file short. */
static const double LEAST_COUNT = 1e-3;

struct tally {
    double tokens;
    double *uses; /* [layers][experts] */
};

static size_t count_experts(const ds4p_model_info *model) {
    return (size_t)model->layers * model->experts;
}

/* Safe in a file's name, a message and JSON. */
static void plain_name(const char *text, char name[NAME_BYTES]) {
    size_t length = 0;
    for (; text[length] && length + 1 < NAME_BYTES; length++) {
        unsigned char byte = text[length];
        name[length] = byte < 0x80 && isalnum(byte) ? (char)tolower(byte) : '-';
    }
    name[length] = '\0';
}

static bool is_pruned(const ds4p_model_info *model) {
    return model->total_experts < count_experts(model);
}

/* Quantisations of a model route alike, so they share a list. Pruning renumbers the experts. */
static json_t *describe_model(const ds4p_model_info *model) {
    char name[NAME_BYTES], architecture[NAME_BYTES];
    plain_name(model->name, name);
    plain_name(model->architecture, architecture);
    return json_pack("{ss ss sI sI so*}", "name", name, "architecture", architecture, "layers",
                     (json_int_t)model->layers, "experts", (json_int_t)model->experts,
                     "total_experts", is_pruned(model) ? json_integer(model->total_experts) : NULL);
}

static bool default_path(const ds4p_model_info *model, char path[PATH_MAX]) {
    char name[NAME_BYTES], architecture[NAME_BYTES], file[NAME_MAX], kept[16] = "";
    plain_name(model->name, name);
    plain_name(model->architecture, architecture);
    if (is_pruned(model)) snprintf(kept, sizeof kept, "-%u", model->total_experts);
    snprintf(file, sizeof file, "ds4-pager/hot-lists/%s.%s.%ux%u%s.json", *name ? name : "unnamed",
             architecture, model->layers, model->experts, kept);
    return path_in_home(path, "XDG_STATE_HOME", ".local/state", file);
}

/* ---- Reading. Each step gives NULL, or why the file cannot be used. ---- */

static bool read_count(const json_t *number, double *count) {
    *count = json_number_value(number);
    return json_is_number(number) && *count >= 0 && *count <= MAX_COUNT;
}

static const char *read_counts(const json_t *root, const ds4p_model_info *model,
                               struct tally *tally) {
    const json_t *layers = query(root, "uses");
    bool sound = read_count(query(root, "tokens"), &tally->tokens) &&
                 json_array_size(layers) == model->layers;
    for (size_t layer = 0; sound && layer < model->layers; layer++) {
        const json_t *uses = json_array_get(layers, layer);
        sound = json_array_size(uses) == model->experts;
        for (size_t id = 0; sound && id < model->experts; id++)
            sound = read_count(json_array_get(uses, id), &tally->uses[layer * model->experts + id]);
    }
    return sound ? NULL : "its counts are damaged";
}

static const char *read_tree(const json_t *root, const ds4p_model_info *model,
                             struct tally *tally) {
    if (strcmp(query_text(root, "format"), FORMAT) != 0) return "it is damaged, or not a hot list";
    if (query_count(root, "version") > VERSION) return "a newer ds4-pager wrote it";
    if (query_count(root, "version") != VERSION) return "its version is missing";
    json_t *ours = describe_model(model);
    bool same = json_equal(ours, query(root, "model"));
    json_decref(ours);
    return same ? read_counts(root, model, tally) : "it belongs to another model";
}

/* A file that is absent or empty counts nothing. */
static const char *read_file(const struct hot_list *list, struct tally *tally) {
    *tally = (struct tally){.uses = calloc(count_experts(list->model), sizeof *tally->uses)};
    if (!tally->uses) return strerror(ENOMEM);
    struct stat status;
    if (stat(list->path, &status) != 0) return errno == ENOENT ? NULL : strerror(errno);
    if (!S_ISREG(status.st_mode)) return "it is not an ordinary file";
    if (status.st_size == 0) return NULL;
    int cause;
    json_t *root = text_parse_json(text_open(list->path), NULL, &cause);
    if (cause) return text_strerror(cause);
    const char *fault = read_tree(root, list->model, tally);
    json_decref(root);
    return fault;
}

/* The caller frees the tally's uses either way. */
static bool load(struct hot_list *list, struct tally *tally) {
    const char *fault = read_file(list, tally);
    if (!fault) return true;
    console_complain("warning: the hot list %s is neither used nor changed: %s. Remove it, or give "
                     "--hot-list another file or off.",
                     list->path, fault);
    list->path[0] = '\0';
    return false;
}

const char *hot_list_file(const char *option) {
    return option && strcmp(option, "off") != 0 ? option : NULL;
}

void hot_list_open(struct hot_list *list, const char *option, const ds4p_model_info *model) {
    *list = (struct hot_list){.model = model};
    if (option && !hot_list_file(option)) return;
    if (option ? !*option || snprintf(list->path, PATH_MAX, "%s", option) >= PATH_MAX
               : !default_path(model, list->path)) {
        console_complain(
            "warning: there is no place for a hot list. Give --hot-list a file or off.");
        list->path[0] = '\0';
        return;
    }
    struct tally tally;
    if (load(list, &tally) && tally.tokens > 0)
        list->popularity = calloc(count_experts(model), sizeof *list->popularity);
    for (size_t i = 0; list->popularity && i < count_experts(model); i++)
        list->popularity[i] = (float)fmin(tally.uses[i] / (tally.tokens + DOUBT_TOKENS), 1);
    free(tally.uses);
}

/* ---- Writing ---- */

static void add_run(struct tally *tally, const ds4p_model_info *model, const uint64_t *uses,
                    double tokens) {
    double kept = exp2(-tokens / HALF_LIFE_TOKENS);
    tally->tokens = tally->tokens * kept + tokens;
    for (size_t i = 0; i < count_experts(model); i++)
        tally->uses[i] = tally->uses[i] * kept + (double)uses[i];
}

/* A line for each layer. NULL if memory ran out. */
static char *to_text(const struct tally *tally, const ds4p_model_info *model) {
    struct memory_stream stream;
    FILE *out = memory_stream_open(&stream);
    if (!out) return NULL;
    json_t *description = describe_model(model);
    fprintf(out, "{\"format\": \"" FORMAT "\", \"version\": %d,\n\"model\": ", VERSION);
    bool whole = json_dumpf(description, out, 0) == 0;
    json_decref(description);
    fprintf(out, ",\n\"tokens\": %.6g,\n\"uses\": [\n[", tally->tokens);
    for (size_t i = 0; i < count_experts(model); i++) {
        if (i > 0) fputs(i % model->experts ? "," : "],\n[", out);
        fprintf(out, "%.6g", tally->uses[i] < LEAST_COUNT ? 0 : tally->uses[i]);
    }
    fputs("]]}\n", out);
    char *text = memory_stream_close(&stream);
    if (whole) return text;
    free(text);
    return NULL;
}

static int write_file(const struct hot_list *list, const struct tally *tally) {
    char *text = to_text(tally, list->model);
    int cause = text ? file_make_parents(list->path) : ENOMEM;
    if (cause == 0) cause = file_replace(list->path, text);
    free(text);
    return cause;
}

/* The file is read again, since another run may have added to it meanwhile. Gives 0 or an errno. */
static int save(struct hot_list *list, ds4p_engine *engine) {
    const ds4p_model_info *model = list->model;
    size_t count = count_experts(model);
    if (!list->saved_uses) list->saved_uses = calloc(count, sizeof *list->saved_uses);
    uint64_t *uses = list->saved_uses ? calloc(count, sizeof *uses) : NULL, total = 0;
    if (!uses) return ENOMEM;
    ds4p_engine_count_uses(engine, uses);
    for (size_t i = 0; i < count; i++) {
        uses[i] -= list->saved_uses[i];
        total += uses[i];
    }
    struct tally tally = {0};
    int cause = 0;
    if (total > 0 && load(list, &tally)) {
        add_run(&tally, model, uses, (double)total / model->layers / model->top_k);
        cause = write_file(list, &tally);
    }
    for (size_t i = 0; cause == 0 && i < count; i++) list->saved_uses[i] += uses[i];
    free(tally.uses);
    free(uses);
    return cause;
}

void hot_list_save(struct hot_list *list, ds4p_engine *engine) {
    int cause = list->path[0] ? save(list, engine) : 0;
    if (cause && !list->is_failing)
        console_complain("warning: cannot save the hot list %s: %s. Give --hot-list another file "
                         "or off.",
                         list->path, strerror(cause));
    list->is_failing = cause != 0;
}

void hot_list_close(struct hot_list *list, ds4p_engine *engine) {
    if (engine) hot_list_save(list, engine);
    free(list->saved_uses);
    free(list->popularity);
    *list = (struct hot_list){0};
}
