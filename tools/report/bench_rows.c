/* The results of `bench`, a row for each report. */
#include "tools/io/safe_text.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"

#include <string.h>

/* ---- Markdown ---- */

static void print_heading(const json_t *report, FILE *out) {
    fputc('\n', out);
    print_model(report, out);
    print_device(report, out);
    print_ceilings(report, out);
    print_settings(report, out);
    print_fallbacks(report, out);
    fputc('\n', out);
}

enum { OPTION_COLUMNS = 6, TEST_COLUMNS = 15 };

static int option_columns(const char *name) {
    return strlen(name) > OPTION_COLUMNS ? (int)strlen(name) : OPTION_COLUMNS;
}

static void print_titles(const char *tier, json_t *options, FILE *out) {
    const char *name;
    json_t *value;
    json_object_foreach(options, name, value) fprintf(out, "| %-*s ", option_columns(name), name);
    fprintf(out, "| %-*s | %17s | %7s | %7s | %6s | %6s |\n", TEST_COLUMNS, "Test", "Tokens/s",
            "Limit", tier, "RAM", "Disk");
    json_object_foreach(options, name, value) {
        fprintf(out, "| %.*s ", option_columns(name), "------------------------------");
    }
    fputs("| --------------- | ----------------: | ------: | ------: | -----: | -----: |\n", out);
}

void render_bench_markdown(const json_t *report, bool is_first, FILE *out) {
    const json_t *bench = query(report, "bench");
    json_t *options = query(bench, "options"), *value;
    const char *name;
    if (is_first) print_heading(report, out);
    if (is_first) print_titles(first_tier(report)->title, options, out);
    json_object_foreach(options, name, value) {
        fputs("| ", out);
        safe_text_print(make_label("%-*s ", option_columns(name), json_string_value(value)).text,
                        out);
    }
    const json_t *phase =
        query(report, query_count(report, "decode.tokens") ? "decode" : "prefill");
    double limit = query_number(bench, "floor_tokens_per_s");
    fprintf(out, "| %-*s | %8.2f ± %6.2f | %7s | %6.1f%% | %5.1f%% | %5.1f%% |\n", TEST_COLUMNS,
            query_text(bench, "test"), query_number(bench, "tokens_per_s"),
            query_number(bench, "stddev"), limit > 0 ? format_rate(limit).text : "",
            query_share(phase, "vram_hits"), query_share(phase, "ram_hits"),
            query_share(phase, "disk_reads"));
}

/* ---- CSV ---- */

static const char *const columns[] = {
    "bench.test",
    "bench.depth",
    "bench.repetitions",
    "bench.routing",
    "bench.tokens_per_s",
    "bench.stddev",
    "bench.floor_tokens_per_s",
    "decode.tokens",
    "decode.uses",
    "decode.vram_hits",
    "decode.ram_hits",
    "decode.disk_reads",
    "prefill.tokens",
    "bytes_copied",
    "bytes_read",
    "model.name",
    "model.file_bytes",
    "device.id",
    "device.name",
    "host.cpu",
    "plan.context",
    "plan.batch",
    "plan.vram_budget",
    "plan.ram_budget",
    "plan.vram_slots",
    "plan.ram_slots",
    "settings.threads",
    "settings.policy",
    "settings.cpu_experts",
    "settings.prefetch",
    "settings.io",
    "ceilings.vram_bytes_per_s",
    "ceilings.copy_bytes_per_s",
    "ceilings.ram_bytes_per_s",
    "ceilings.cpu_expert_bytes_per_s",
    "ceilings.read_bytes_per_s",
    "run.version",
    "settings.draft",
    "model.drafter.name",
    "draft.proposed",
    "draft.kept",
};

enum { COLUMNS = sizeof columns / sizeof *columns };

/* A leading apostrophe keeps a spreadsheet from taking a name for a formula. */
static void print_quoted(const char *text, FILE *out) {
    struct safe_text safe = {.hide_controls = true};
    fputs(*text && strchr("=+-@\t", *text) ? "\"'" : "\"", out);
    for (; *text; text++)
        safe_text_add(&safe, *text == '"' ? "\"\"" : text, 1 + (*text == '"'), out);
    safe_text_finish(&safe, out);
    fputc('"', out);
}

void render_bench_csv(const json_t *report, bool is_first, FILE *out) {
    for (size_t i = 0; is_first && i < COLUMNS; i++)
        fprintf(out, "%s%c", columns[i], i + 1 < COLUMNS ? ',' : '\n');
    for (size_t i = 0; i < COLUMNS; i++) {
        const json_t *value = query(report, columns[i]);
        if (json_is_string(value)) print_quoted(json_string_value(value), out);
        if (json_is_integer(value)) fprintf(out, "%lld", json_integer_value(value));
        if (json_is_real(value)) fprintf(out, "%.6g", json_real_value(value));
        fputc(i + 1 < COLUMNS ? ',' : '\n', out);
    }
}
