#include "tools/report/rows.h"

#include "tools/io/safe_text.h"
#include "tools/report/query.h"

#include <stdarg.h>
#include <string.h>

void print_row(FILE *out, const char *title, const char *format, ...) {
    char raw[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    struct buffer safe = {0};
    safe_text_collect((struct safe_text){.hide_controls = true}, raw, strlen(raw), &safe);
    char *text = safe.bytes ? safe.bytes : (char[]){""};

    size_t column = fprintf(out, "%-*s", TITLE_COLUMNS - 1, title);
    char *rest;
    for (char *word = strtok_r(text, " \n", &rest); word; word = strtok_r(NULL, " \n", &rest)) {
        if (column >= TITLE_COLUMNS && column + 1 + strlen(word) > PAGE_COLUMNS)
            column = fprintf(out, "\n%*s", TITLE_COLUMNS - 1, "") - 1;
        column += fprintf(out, " %s", word);
    }
    fputc('\n', out);
    buffer_free(&safe);
}

struct label size_at(const json_t *root, const char *path) {
    return format_size(query_number(root, path));
}

struct label count_at(const json_t *root, const char *path) {
    return format_count(query_count(root, path));
}

struct label duration_at(const json_t *root, const char *path) {
    return format_duration(query_number(root, path));
}

struct label format_bandwidth(double bytes_per_second) {
    return make_label("%s GB/s", format_rate(bytes_per_second / 1e9).text);
}

struct label format_milliseconds(double seconds) {
    return make_label("%s ms", format_rate(seconds * 1000).text);
}

void print_model(const json_t *report, FILE *out) {
    const json_t *model = query(report, "model");
    if (!model) return;
    bool is_pruned =
        query_total_experts(model) < query_number(model, "layers") * query_number(model, "experts");
    print_row(out, "Model", "%s (%s, %s): %s layer%s of %s%s expert%s, %s used in each",
              query_text(model, "name"), query_text(model, "architecture"),
              size_at(model, "file_bytes").text, count_at(model, "layers").text,
              plural(query_count(model, "layers")), is_pruned ? "up to " : "",
              count_at(model, "experts").text, plural(query_count(model, "experts")),
              count_at(model, "top_k").text);
    if (query_count(model, "table_bytes") > 0)
        print_row(out, "", "an n-gram table of %s stays on disk",
                  size_at(model, "table_bytes").text);
    const json_t *drafter = query(model, "drafter");
    /* A benchmark that sweeps --draft shows this row once, often while it is off. */
    bool is_left_out =
        !query_uses_drafter(report) && strcmp(query_text(report, "settings.draft"), "off") != 0;
    if (drafter)
        print_row(out, "Drafter", "%s (%s)%s", query_text(drafter, "name"),
                  format_size(query_number(drafter, "dense_bytes") +
                              query_number(drafter, "expert_bytes"))
                      .text,
                  is_left_out ? ", which the plan leaves out" : "");
}

void print_device(const json_t *report, FILE *out) {
    const json_t *device = query(report, "device"), *host = query(report, "host");
    if (device)
        print_row(out, "Device", "%s, %s (%s)", query_text(device, "id"),
                  query_text(device, "name"), query_text(device, "architecture"));
    for (size_t i = 1; i < json_array_size(query(report, "cards")); i++) {
        const json_t *card = json_array_get(query(report, "cards"), i);
        print_row(out, make_label("Card %zu", i + 1).text, "%s, %s (%s)", query_text(card, "id"),
                  query_text(card, "name"), query_text(card, "architecture"));
    }
    if (host)
        print_row(out, "Host", "%s, %s of RAM", query_text(host, "cpu"),
                  size_at(host, "memory_bytes").text);
}

void print_ceilings(const json_t *report, FILE *out) {
    const char *const links[][2] = {{first_tier(report)->name, "ceilings.vram_bytes_per_s"},
                                    {"copies", "ceilings.copy_bytes_per_s"},
                                    {"RAM", "ceilings.ram_bytes_per_s"},
                                    {"CPU experts", "ceilings.cpu_expert_bytes_per_s"},
                                    {"disk", "ceilings.read_bytes_per_s"}};
    char text[sizeof links / sizeof *links * 2 * sizeof(struct label)];
    int length = 0;
    for (size_t i = 0; i < sizeof links / sizeof *links; i++) {
        double rate = query_number(report, links[i][1]);
        if (rate > 0)
            length += snprintf(text + length, sizeof text - length, "%s%s %s", length ? ", " : "",
                               links[i][0], format_rate(rate / 1e9).text);
    }
    if (length > 0) print_row(out, "Ceilings", "%s GB/s", text);
}

/* As --vram takes them. */
static struct label budgets_in_words(const json_t *plan) {
    struct label budgets = format_size_option(query_number(plan, "vram_budget"));
    for (size_t i = 0; i < json_array_size(query(plan, "helpers")); i++) {
        const json_t *helper = json_array_get(query(plan, "helpers"), i);
        budgets = make_label("%s,%s", budgets.text,
                             format_size_option(query_number(helper, "vram_budget")).text);
    }
    return budgets;
}

void print_settings(const json_t *report, FILE *out) {
    const json_t *settings = query(report, "settings"), *plan = query(report, "plan");
    if (plan)
        print_row(out, "Options",
                  "--vram %s --ram %s -c %.0f -b %.0f -t %.0f "
                  "--cpu-experts %s --prefetch %s",
                  budgets_in_words(plan).text,
                  format_size_option(query_number(plan, "ram_budget")).text,
                  query_number(plan, "context"), query_number(plan, "batch"),
                  query_number(settings, "threads"), query_text(settings, "cpu_experts"),
                  query_text(settings, "prefetch"));
    if (query(settings, "policy"))
        print_row(out, "Pager", "policy %s; %s reads through %s; RAM %s",
                  query_text(settings, "policy"),
                  json_is_true(query(settings, "direct_io")) ? "direct" : "buffered",
                  query_text(settings, "io"),
                  json_is_true(query(settings, "pinned")) ? "pinned" : "not pinned");
}

void print_fallbacks(const json_t *report, FILE *out) {
    const json_t *fallbacks = query(report, "fallbacks");
    for (size_t i = 0; i < json_array_size(fallbacks); i++) {
        const char *fallback = json_string_value(json_array_get(fallbacks, i));
        if (fallback) print_row(out, "Fallback", "%s", fallback);
    }
    if (json_array_size(fallbacks) == 0) print_row(out, "Fallbacks", "none");
}
