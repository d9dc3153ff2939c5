#include "tools/report/store.h"

#include "base/text.h"
#include "tools/io/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef DS4P_JEMALLOC
#include <jemalloc/jemalloc.h>
#endif

enum { SCHEMA = 1 };

json_t *report_empty(const char *device) {
    return json_pack("{si s{si sf si si si si} s{si sf} sf si si s[] s{so*} s[]}", "schema", SCHEMA,
                     "decode", "tokens", 0, "tokens_per_s", 0.0, "uses", 0, "vram_hits", 0,
                     "ram_hits", 0, "disk_reads", 0, "prefill", "tokens", 0, "tokens_per_s", 0.0,
                     "first_token_s", 0.0, "bytes_copied", 0, "bytes_read", 0, "layers", "settings",
                     "device", json_string(device), "fallbacks");
}

static json_t *heap_figures(void) {
#ifdef DS4P_JEMALLOC
    static const char *const figures[][2] = {{"allocated_bytes", "stats.allocated"},
                                             {"active_bytes", "stats.active"},
                                             {"resident_bytes", "stats.resident"},
                                             {"mapped_bytes", "stats.mapped"}};
    uint64_t epoch = 1; /* writing it refreshes the figures */
    mallctl("epoch", NULL, NULL, &epoch, sizeof epoch);
    json_t *heap = json_pack("{ss}", "allocator", "jemalloc");
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++) {
        size_t bytes, size = sizeof bytes;
        if (mallctl(figures[i][1], &bytes, &size, NULL, 0) == 0)
            json_object_set_new(heap, figures[i][0], json_integer(bytes));
    }
    return heap;
#else
    return json_pack("{ss}", "allocator", "system");
#endif
}

void report_add_heap(json_t *report) {
    json_object_set_new(report, "heap", heap_figures());
}

void report_add_process(json_t *report, json_t *run) {
    char ended[32];
    struct tm parts;
    strftime(ended, sizeof ended, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    json_object_set_new(run, "ended", json_string(ended));
    json_object_set_new(run, "version", json_string(ds4p_version()));
    json_object_set(report, "run", run);
    report_add_heap(report);
}

/* With a final newline, for the caller to free. NULL if memory ran out. */
static char *report_to_text(const json_t *report) {
    char *json = json_dumps(report, JSON_REAL_PRECISION(15)), *text = NULL;
    if (json && asprintf(&text, "%s\n", json) < 0) text = NULL;
    free(json);
    return text;
}

enum outcome report_show_json(const json_t *report) {
    char *text = report_to_text(report);
    if (!text) return out_of_memory();
    fputs(text, stdout);
    free(text);
    return DONE;
}

static bool last_run_path(char path[PATH_MAX]) {
    return path_in_home(path, "XDG_STATE_HOME", ".local/state", "ds4-pager/last-run.json");
}

/* The run itself has worked, so a failure here is only a warning. */
static void save_last_run(const char *text) {
    char path[PATH_MAX];
    if (!last_run_path(path)) return;
    int cause = file_make_parents(path);
    if (cause == 0) cause = file_replace(path, text);
    if (cause != 0)
        console_complain("warning: cannot keep this run for `ds4-pager stats` in %s: %s. Set "
                         "XDG_STATE_HOME to a folder that you can write to.",
                         path, strerror(cause));
}

enum outcome report_save(const json_t *report, const char *path) {
    char *text = report_to_text(report);
    if (!text) return out_of_memory();
    save_last_run(text);
    int cause = path ? file_replace(path, text) : 0;
    free(text);
    return cause ? failed("cannot write %s: %s.", path, strerror(cause)) : DONE;
}

static enum outcome check_schema(const char *path, const json_t *report) {
    json_int_t schema = json_integer_value(json_object_get(report, "schema"));
    if (schema > SCHEMA)
        return failed("%s has schema %lld, and this ds4-pager (%s) reads schema %d. Upgrade it.",
                      path, schema, ds4p_version(), SCHEMA);
    if (schema < 1 || !json_is_object(json_object_get(report, "decode")))
        return failed("%s is JSON, but not a report. Save one with `run --stats-json FILE`.", path);
    return DONE;
}

static enum outcome parse_file(const char *path, json_t **report) {
    /* Parsed as it is read, so that naming a model by mistake costs nothing. */
    json_error_t error;
    int cause;
    *report = text_parse_json(
        strcmp(path, "-") == 0 ? text_stream(dup(STDIN_FILENO)) : text_open(path), &error, &cause);
    if (*report) return DONE;
    if (cause == EINTR) return INTERRUPTED;
    if (cause) return failed("cannot read %s: %s.", path, text_strerror(cause));
    return failed("%s is not a report: line %d: %s. Save one with `run --stats-json FILE`.", path,
                  error.line, error.text);
}

enum outcome report_load(const char *path, json_t **report) {
    char last_run[PATH_MAX];
    if (!path && (!last_run_path(last_run) || access(last_run, F_OK) != 0))
        return failed("no run has been saved yet. Start one with `ds4-pager run`, or name a file "
                      "that --stats-json wrote.");
    if (!path) path = last_run;
    TRY(parse_file(path, report));
    enum outcome outcome = check_schema(path, *report);
    if (outcome != DONE) json_decref(*report);
    return outcome;
}
