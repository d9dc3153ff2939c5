/* ds4-pager stats: shows a saved run. */
#include "tools/command.h"
#include "tools/report/render.h"
#include "tools/report/store.h"

#include <stdlib.h>

struct settings {
    const char *file;
    bool json;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{NULL}, "FILE", OPTION_OPERAND, FIELD(file),
     .help = "what --stats-json wrote; - is stdin; default: the last run"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print the report itself"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {{"Options", options, 0}, {0}};

static enum outcome print_json(const json_t *report) {
    char *text = report_to_text(report);
    if (!text) return out_of_memory();
    fputs(text, stdout);
    free(text);
    return DONE;
}

static enum outcome show(const void *parsed) {
    const struct settings *settings = parsed;
    json_t *report;
    TRY(report_load(settings->file, &report));
    enum outcome outcome = DONE;
    if (settings->json)
        outcome = print_json(report);
    else
        render_page(report, stdout);
    json_decref(report);
    return outcome;
}

const struct command stats_command = {
    .name = "stats",
    .summary = "Show a run's speed, and where its experts came from",
    .usage = "[FILE] [--json]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = show,
};
