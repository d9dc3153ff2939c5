#include "tools/machine/examination.h"

#include "tools/io/safe_text.h"
#include "tools/machine/kernarg.h"
#include "tools/report/query.h"
#include "tools/report/rows.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FAILURES_SHOWN = 8 };

/* ---- The machine ---- */

static struct label limit_on_ram(const json_t *system) {
    if (json_is_integer(query(system, "commit_limit_bytes")))
        return make_label("with the page file, %s of %s", size_at(system, "commit_left_bytes").text,
                          size_at(system, "commit_limit_bytes").text);
    bool limited = json_is_integer(query(system, "memlock_bytes"));
    return make_label("memlock %s", limited ? size_at(system, "memlock_bytes").text : "unlimited");
}

static void print_system(const json_t *system, FILE *out) {
    print_row(out, "System", "%s, %s %s", query_text(system, "distribution"),
              query_text(system, "family"), query_text(system, "kernel"));
    uint64_t cores = query_count(system, "cores"), quota = query_count(system, "cpu_quota");
    print_row(out, "CPU", "%s (%s), %s core%s%s", query_text(system, "cpu"),
              query_text(system, "instruction_set"), format_count(cores).text, plural(cores),
              quota ? make_label(", limited to %s", format_count(quota).text).text : "");
    uint64_t nodes = query_count(system, "numa_nodes");
    print_row(out, "RAM", "%s available of %s, on %s NUMA node%s; %s",
              size_at(system, "available_ram_bytes").text, size_at(system, "ram_bytes").text,
              format_count(nodes).text, plural(nodes), limit_on_ram(system).text);
}

static struct label link_at(const json_t *card, const char *path) {
    const json_t *link = query(card, path);
    return make_label("%g GT/s x%g", query_number(link, "gt_per_s"), query_number(link, "lanes"));
}

static void print_card(const json_t *card, FILE *out) {
    const char *driver = query_text(card, "driver.name"),
               *version = query_text(card, "driver.version");
    bool placed = json_is_integer(query(card, "numa_node"));
    print_row(out, "Card", "%s %s at %s, driver %s%s%s%s", query_text(card, "vendor"),
              query_text(card, "product"), query_text(card, "address"), *driver ? driver : "none",
              *version ? " " : "", version,
              placed ? make_label(", NUMA node %s", count_at(card, "numa_node").text).text : "");
    if (json_is_object(query(card, "pcie")))
        print_row(out, "", "PCIe %s in this slot, of %s; now %s", link_at(card, "pcie.slot").text,
                  link_at(card, "pcie.card").text, link_at(card, "pcie.now").text);
}

static void print_gpu(const json_t *gpu, FILE *out) {
    print_row(
        out, query_text(gpu, "id"), "%s (%s%s), %s, %s", query_text(gpu, "name"),
        query_text(gpu, "architecture"),
        json_is_true(query(gpu, "integrated")) ? ", integrated" : "", query_text(gpu, "runtime"),
        *query_text(gpu, "refusal") ? "cannot be used"
                                    : make_label("%s free of %s", size_at(gpu, "free_bytes").text,
                                                 size_at(gpu, "total_bytes").text)
                                          .text);
    if (query_count(gpu, "budget_bytes"))
        print_row(out, "", "the system's budget for this process is %s",
                  size_at(gpu, "budget_bytes").text);
    if (query_count(gpu, "carved_bytes"))
        print_row(out, "", "%s of it is set aside by the firmware",
                  size_at(gpu, "carved_bytes").text);
}

static void print_launch(const json_t *timing, const char *title, int value, FILE *out) {
    double seconds = query_number(timing, "launch_s");
    if (seconds > 0)
        print_row(out, title, "%s us with " KERNARG_VARIABLE "=%d", format_rate(seconds * 1e6).text,
                  value);
    else
        print_row(out, title, "fails with " KERNARG_VARIABLE "=%d: %s", value,
                  query_text(timing, "failure"));
}

static void print_kernarg(const json_t *kernarg, FILE *out) {
    if (!kernarg) return;
    print_launch(query(kernarg, "off"), "Launch", 0, out);
    print_launch(query(kernarg, "on"), "", 1, out);
    const char *better = query_text(kernarg, "better");
    if (json_is_true(query(kernarg, "set_by_user")))
        print_row(out, "", "Your own setting holds.");
    else if (*better)
        print_row(out, "", "ds4-pager sets it to %s from now on.", better);
    else
        print_row(out, "", "Neither is better, so it is left to HIP.");
}

void render_machine(const json_t *report, FILE *out) {
    print_row(out, "Version", "%s", query_text(report, "version"));
    print_system(query(report, "system"), out);
    size_t i;
    const char *name;
    json_t *item;
    json_array_foreach(query(report, "cards"), i, item) print_card(item, out);
    json_array_foreach(query(report, "nodes"), i, item)
        print_row(out, i ? "" : "Access", "%s: %s", query_text(item, "path"),
                  json_is_true(query(item, "usable")) ? "allowed" : "denied");
    json_array_foreach(query(report, "gpus"), i, item) print_gpu(item, out);
    i = 0;
    json_object_foreach(query(report, "environment"), name, item)
        print_row(out, i++ ? "" : "Variables", "%s=%s", name, json_string_value(item));
    print_kernarg(query(report, "kernarg"), out);
}

/* ---- The device ---- */

static void print_modes(const json_t *modes, FILE *out) {
    if (json_object_size(modes) == 0) return;
    const json_t *direct = query(modes, "direct_io");
    print_row(out, "Paging", "%s RAM; reads with %s%s",
              json_is_true(query(modes, "pinned")) ? "pinned" : "unpinned",
              strcmp(query_text(modes, "io"), "uring") == 0 ? "io_uring" : "threads",
              json_is_null(direct)   ? "; give -m FILE to try its disk"
              : json_is_true(direct) ? ", direct"
                                     : ", through the page cache");
}

static void print_kernels(const json_t *run, const char *title, FILE *out) {
    const json_t *failures = query(run, "failures"), *failure;
    size_t count = json_array_size(failures), i;
    print_row(out, title, "%s, %s: %s of %s cases match the reference", query_text(run, "device"),
              query_text(run, "variant"), format_count(query_count(run, "cases") - count).text,
              count_at(run, "cases").text);
    json_array_foreach(failures, i, failure) {
        if (i < MOST_FAILURES_SHOWN)
            print_row(out, "", "wrong: %s: %s", query_text(failure, "name"),
                      query_text(failure, "flaw"));
    }
}

/* All but the advice, which follows from it. */
static void print_for_pasting(const json_t *report, FILE *out) {
    fputs("\nFor a bug report:\n\n```\n", out);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)report, key, value) {
        if (strcmp(key, "advice") == 0) continue;
        char *text =
            json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(3));
        fprintf(out, "%s: ", key);
        safe_text_print(text ? text : "", out);
        fputc('\n', out);
        free(text);
    }
    fputs("```\n", out);
}

/* Where pinning has a limit, launches may go the long way round too. */
static void print_driver(const json_t *findings, FILE *out) {
    const json_t *pinning = query(findings, "pinning");
    if (!pinning) return;
    print_row(out, "Pinning", "%s after %s; the plan expects a limit of %s",
              *query_text(pinning, "refusal") ? "refused" : "not yet refused",
              size_at(pinning, "pinned_bytes").text, size_at(pinning, "expected_bytes").text);
    if (query(findings, "ceilings"))
        print_row(out, "Round trip", "%s us to launch a kernel and see it end",
                  format_rate(query_number(findings, "ceilings.round_trip_s") * 1e6).text);
}

static void print_trial(const json_t *findings, const char *title, FILE *out) {
    size_t i;
    const json_t *run;
    if (query(findings, "chosen")) print_row(out, title, "%s", query_text(findings, "chosen"));
    print_modes(query(findings, "modes"), out);
    print_ceilings(findings, out);
    print_driver(findings, out);
    json_array_foreach(query(findings, "kernels"), i, run)
        print_kernels(run, i ? "" : "Kernels", out);
}

void render_findings(const json_t *report, FILE *out) {
    size_t i;
    const json_t *item;
    print_trial(report, "Chosen", out);
    json_array_foreach(query(report, "helpers"), i, item) print_trial(item, "Helper", out);
    fputc('\n', out);
    json_array_foreach(query(report, "advice"), i, item)
        print_row(out, strcmp(query_text(item, "level"), "problem") == 0 ? "PROBLEM" : "Advice",
                  "%s", query_text(item, "text"));
    if (json_array_size(query(report, "advice")) == 0) print_row(out, "Advice", "All is well.");
    print_for_pasting(report, out);
}
