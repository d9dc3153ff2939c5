/* ds4-pager stats: shows a running process, or a saved run. */
#include "ds4pager/engine.h"
#include "platform/process.h"
#include "platform/program/memory_stream.h"
#include "platform/program/terminal.h"
#include "tools/cli/command.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"
#include "tools/io/output.h"
#include "tools/report/interval.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"
#include "tools/report/sections.h"
#include "tools/report/store.h"
#include "tools/report/verdict.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct settings {
    const char *subject, *svg;
    struct integer more_vram, more_ram;
    struct real interval;
    int colour; /* a ds4p_switch */
    bool json, prometheus, watch, by_id;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{NULL}, "PID|FILE", OPTION_OPERAND, FIELD(subject),
     .help = "a process, or what --stats-json wrote; - is stdin; default: the running process, "
             "else the last run"},
    {{"-w", "--watch"}, NULL, OPTION_FLAG, FIELD(watch),
     .help = "redraw until the process ends, or Ctrl-C"},
    {{"--interval"}, "SECONDS", OPTION_REAL, FIELD(interval), .max = 3600,
     .help = "between those redraws; default: 1"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print the report itself"},
    {{"--prometheus"}, NULL, OPTION_FLAG, FIELD(prometheus),
     .help = "print it in Prometheus's text format"},
    {{"--svg"}, "FILE", OPTION_TEXT, FIELD(svg), .help = "save the map as a picture; - is stdout"},
    {{"--by-id"}, NULL, OPTION_FLAG, FIELD(by_id),
     .help = "order the map's experts by id, not by use"},
    {{"--color"}, "auto|on|off", OPTION_CHOICE, FIELD(colour),
     .help = "auto: on a terminal, unless NO_COLOR is set"},
    {{"--more-vram"}, "SIZE", OPTION_SIZE, FIELD(more_vram),
     .help = "what the verdict forecasts for; default: 8G"},
    {{"--more-ram"}, "SIZE", OPTION_SIZE, FIELD(more_ram), .help = "the same; default: 32G"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {{"Options", options, 0}, {0}};

/* ---- Finding the report ---- */

/* The reports of a process, or for a `pid` of zero of all that still run. The living come first. */
static enum outcome find_live(uint64_t pid, json_t **found) {
    char *text;
    ds4p_error error;
    TRY(outcome_of(ds4p_live_reports(&text, &error), &error));
    json_t *all = json_loads(text, 0, NULL);
    ds4p_free(text);
    *found = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *report = json_array_get(all, i);
        bool running = json_is_true(query(report, "live.running"));
        if (pid ? query_count(report, "live.pid") == pid : running)
            json_array_insert(*found, running ? 0 : json_array_size(*found), report);
    }
    json_decref(all);
    return *found ? DONE : out_of_memory();
}

/* One report or more, in an array that the caller frees whatever the outcome. */
static enum outcome find_reports(const char *subject, json_t **reports) {
    bool is_number = subject && subject[strspn(subject, "0123456789")] == '\0';
    uint64_t pid = is_number ? strtoull(subject, NULL, 10) : 0;
    if (!subject || pid) TRY(find_live(pid, reports));
    if (json_array_size(*reports) > 0) return DONE;
    if (pid && access(subject, F_OK) != 0)
        return failed("process %s shows no counters: it has ended, has not loaded a model yet, or "
                      "is another user's. `ds4-pager stats` finds one that runs, or the last run.",
                      subject);
    json_t *report;
    TRY(report_load(subject, &report));
    json_decref(*reports);
    *reports = json_pack("[o]", report);
    return *reports ? DONE : out_of_memory();
}

static enum outcome list_processes(const json_t *reports) {
    for (size_t i = 0; i < json_array_size(reports); i++) {
        const json_t *report = json_array_get(reports, i);
        print_process(report, stdout);
        print_model(report, stdout);
        print_row(stdout, "Decode", "%s", render_phase(query(report, "decode")).text);
        putchar('\n');
    }
    puts("Several are running. `ds4-pager stats PID` shows one.");
    return DONE;
}

/* ---- Showing it ---- */

static struct view choose_view(const struct settings *settings) {
    struct terminal_size size;
    terminal_measure(STDOUT_FILENO, &size);
    bool suits = terminal_is_capable(STDOUT_FILENO) && !environment("NO_COLOR");
    return (struct view){
        .columns = size.columns ? size.columns : PAGE_COLUMNS,
        .rows = size.rows ? size.rows : 24,
        .colour = settings->colour == DS4P_SWITCH_AUTO ? suits : settings->colour == DS4P_SWITCH_ON,
        .by_id = settings->by_id};
}

static void add_verdict(const struct settings *settings, json_t *report) {
    verdict_add(report, (struct upgrades){(double)settings->more_vram.value,
                                          (double)settings->more_ram.value});
}

static enum outcome save_svg(const struct settings *settings, const json_t *report) {
    if (strcmp(settings->svg, "-") == 0) {
        render_svg(report, settings->by_id, stdout);
        return DONE;
    }
    struct memory_stream stream;
    FILE *out = memory_stream_open(&stream);
    if (!out) return out_of_memory();
    render_svg(report, settings->by_id, out);
    char *text = memory_stream_close(&stream);
    int cause = text ? file_replace(settings->svg, text) : ENOMEM;
    free(text);
    return cause ? failed("cannot write %s: %s.", settings->svg, strerror(cause)) : DONE;
}

static enum outcome show(const struct settings *settings, json_t *report) {
    add_verdict(settings, report);
    if (settings->svg) return save_svg(settings, report);
    if (settings->json) return report_show_json(report);
    struct view view = choose_view(settings);
    view.rows = 0;
    if (settings->prometheus)
        render_prometheus(report, stdout);
    else
        render_page(report, view, stdout);
    return DONE;
}

/* ---- Watching it ---- */

/* "Now" is the time since the oldest of these. */
enum { REMEMBERED = 4 };

struct watch {
    const struct settings *settings;
    bool full_screen;
    json_t *reports[REMEMBERED]; /* the newest first */
};

static enum outcome draw(const struct watch *watch) {
    json_t *report = watch->reports[0];
    if (!watch->full_screen) {
        TRY(show(watch->settings, report));
        if (!watch->settings->json && !watch->settings->svg) putchar('\n');
        return output_flush();
    }
    json_t *recent = json_deep_copy(report);
    int oldest = REMEMBERED - 1;
    while (oldest > 0 && !watch->reports[oldest]) oldest--;
    if (oldest > 0) report_subtract(recent, watch->reports[oldest]);
    add_verdict(watch->settings, report);
    render_screen(report, recent, choose_view(watch->settings), stdout);
    json_decref(recent);
    return output_flush();
}

static void remember(struct watch *watch, json_t *report) {
    json_decref(watch->reports[REMEMBERED - 1]);
    for (int i = REMEMBERED - 1; i > 0; i--) watch->reports[i] = watch->reports[i - 1];
    watch->reports[0] = json_incref(report);
}

static enum outcome follow(struct watch *watch) {
    const struct real *given = &watch->settings->interval;
    double interval = given->given ? fmax(given->value, 0.05) : 1;
    uint64_t pid = query_count(watch->reports[0], "live.pid");
    for (bool has_page = true; json_is_true(query(watch->reports[0], "live.running"));) {
        if (has_page) TRY(draw(watch));
        interrupt_sleep(interval);
        if (interrupt_signal()) break;
        json_t *found;
        TRY(find_live(pid, &found));
        has_page = json_array_size(found) > 0;
        if (has_page) remember(watch, json_array_get(found, 0));
        json_decref(found);
        /* A process has no page between one model and the next. */
        if (!has_page && !process_is_running(pid)) break;
    }
    return DONE;
}

static enum outcome watch_process(const struct settings *settings, json_t *report) {
    if (!json_is_true(query(report, "live.running")))
        return failed("--watch needs a running process. Start `ds4-pager run`, `chat` or `serve` "
                      "first, or leave --watch out to see a run that has ended.");
    struct watch watch = {.settings = settings,
                          .full_screen = terminal_is_capable(STDOUT_FILENO) && !settings->json &&
                                         !settings->prometheus && !settings->svg};
    remember(&watch, report);
    /* The other screen, without a cursor and without wrapping. */
    if (watch.full_screen) fputs("\033[?1049h\033[?25l\033[?7l", stdout);
    enum outcome outcome = follow(&watch);
    if (watch.full_screen) fputs("\033[?7h\033[?25h\033[?1049l", stdout);
    if (outcome == DONE && !interrupt_signal()) {
        if (watch.full_screen) outcome = show(settings, watch.reports[0]);
        fflush(stdout);
        console_note("Process %.0f has ended.", query_number(report, "live.pid"));
    }
    for (int i = 0; i < REMEMBERED; i++) json_decref(watch.reports[i]);
    return outcome;
}

/* ---- The command ---- */

static enum outcome show_reports(const struct settings *settings, const json_t *reports) {
    bool needs_one = settings->watch || settings->prometheus || settings->svg;
    if (json_array_size(reports) > 1 && !settings->subject && needs_one)
        return misused("several processes are running, so name one by its PID. `ds4-pager stats` "
                       "lists them.");
    if (json_array_size(reports) > 1 && !settings->subject && !settings->json)
        return list_processes(reports);
    if (settings->watch) return watch_process(settings, json_array_get(reports, 0));
    for (size_t i = 0; i < (needs_one ? 1 : json_array_size(reports)); i++)
        TRY(show(settings, json_array_get(reports, i)));
    return DONE;
}

static enum outcome run_stats(const void *parsed) {
    const struct settings *settings = parsed;
    if (settings->json + settings->prometheus + (settings->svg != NULL) > 1)
        return misused("choose one of --json, --prometheus and --svg.");
    if (settings->svg && strcmp(settings->svg, "-") != 0)
        TRY(file_check_output("--svg", settings->svg, settings->subject));
    json_t *reports = NULL;
    enum outcome outcome = find_reports(settings->subject, &reports);
    if (outcome == DONE) outcome = show_reports(settings, reports);
    json_decref(reports);
    return outcome;
}

const struct command stats_command = {
    .name = "stats",
    .summary = "Show where the experts are, where the time goes, and what would help",
    .usage = "[PID|FILE] [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = run_stats,
};
