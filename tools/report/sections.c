#include "tools/report/sections.h"

#include "tools/report/cost.h"
#include "tools/report/map.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"

#include <math.h>
#include <string.h>

enum { BAR_CELLS = 36 };

/* A page is updated twice a second. */
static const double UPDATE_SECONDS = 0.5, OVERDUE_SECONDS = 3;

/* ---- What ran ---- */

static const char *stop_in_words(const char *stop) {
    static const char *const words[][2] = {
        {"end", "finished"},
        {"limit", "stopped at the limit of -n"},
        {"context", "stopped with the context full"},
        {"closed", "stopped when its output was closed"},
        {"error", "failed"},
    };
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcmp(stop, words[i][0]) == 0) return words[i][1];
    return stop;
}

static struct label state_in_words(const json_t *live) {
    struct label uptime = duration_at(live, "uptime_s"), age = duration_at(live, "age_s");
    if (!json_is_true(query(live, "running")))
        return make_label("died after %s; last heard from %s ago", uptime.text, age.text);
    if (query_number(live, "age_s") > OVERDUE_SECONDS)
        return make_label("stopped or stuck; last heard from %s ago", age.text);
    return make_label("running for %s", uptime.text);
}

void print_process(const json_t *report, FILE *out) {
    const json_t *run = query(report, "run"), *live = query(report, "live");
    if (live)
        print_row(out, "Process", "%.0f (%s), %s", query_number(live, "pid"),
                  query_text(live, "program"), state_in_words(live).text);
    uint64_t reading = query_number(report, "activity.prompt_tokens"),
             waiting = query_number(report, "activity.requests_waiting");
    if (reading > 0)
        print_row(out, "Prompt", "%s of %s new tokens read",
                  format_count(query_number(report, "activity.prompt_tokens_read")).text,
                  format_count(reading).text);
    if (live && json_is_true(query(report, "sleep.is_asleep")))
        print_row(out, "Asleep", "the card is free until the next request");
    if (waiting > 0)
        print_row(out, "Queue", "%s request%s waiting", format_count(waiting).text,
                  plural(waiting));
    if (run)
        print_row(out, "Command", "%s, %s, %s", query_text(run, "command"),
                  query_text(run, "ended"), stop_in_words(query_text(run, "stop")));
}

/* ---- How fast ---- */

static struct label milliseconds_at(const json_t *root, const char *path) {
    return format_milliseconds(query_number(root, path));
}

static struct label limit_in_words(const json_t *report) {
    struct costs costs;
    if (query_count(report, "decode.tokens") == 0 || !costs_from_report(report, &costs))
        return (struct label){""};
    double seconds = token_seconds(cost_at_limit(&costs, misses_from_report(report)));
    return make_label("; the limit is %s", format_rate(ratio(1, seconds)).text);
}

/* Of decoding's time, to a drafter that has proposed nothing. */
static const double NOTABLE_LOSS = 0.01;

static void print_drafts(const json_t *report, FILE *out) {
    double proposed = query_number(report, "draft.proposed"),
           seconds = query_number(report, "decode.seconds");
    /* It is negative for a loss, and 0 until a single pass has been timed. */
    double saved = json_number_value(query(report, "draft.saved_s"));
    if (proposed == 0 && -saved <= NOTABLE_LOSS * seconds) return;
    const char *drafter =
        query_uses_drafter(report) ? query_text(report, "model.drafter.name") : "";
    struct label kept = make_label("%s kept of %s (%.0f%%)", count_at(report, "draft.kept").text,
                                   count_at(report, "draft.proposed").text,
                                   100 * ratio(query_number(report, "draft.kept"), proposed));
    struct label gain =
        make_label(", for about %.2f times the speed", ratio(fmax(seconds + saved, 0), seconds));
    print_row(out, "Drafts", "%s%s%s%s", proposed > 0 ? kept.text : "none tried",
              saved != 0 ? gain.text : "", *drafter ? ", with " : "", drafter);
}

void print_speed(const json_t *report, FILE *out) {
    const json_t *latency = query(report, "decode.latency_s");
    if (query_number(report, "first_token_s") > 0)
        print_row(out, "Start", "%s%s%s to the first token",
                  query(report, "load_s") ? duration_at(report, "load_s").text : "",
                  query(report, "load_s") ? " to load, " : "",
                  duration_at(report, "first_token_s").text);
    /* A pager in another engine knows of tokens only if that engine tells it. */
    if (query(report, "prefill.tokens"))
        print_row(out, "Prefill", "%s", render_phase(query(report, "prefill")).text);
    if (query(report, "decode.tokens"))
        print_row(out, "Decode", "%s%s", render_phase(query(report, "decode")).text,
                  limit_in_words(report).text);
    print_drafts(report, out);
    double shared_passes = query_number(report, "sequences.shared_passes");
    if (shared_passes > 0)
        print_row(out, "Together", "%s of those tokens shared a pass, %.1f at a time",
                  count_at(report, "sequences.shared_tokens").text,
                  query_number(report, "sequences.shared_tokens") / shared_passes);
    if (query_number(latency, "max") > 0)
        print_row(out, "Latency", "median %s, 90%% within %s, 99%% within %s, worst %s",
                  milliseconds_at(latency, "p50").text, milliseconds_at(latency, "p90").text,
                  milliseconds_at(latency, "p99").text, milliseconds_at(latency, "max").text);
    if (query(report, "run.perplexity"))
        print_row(out, "Perplexity", "%.4f +/- %.5f",
                  query_number(report, "run.perplexity.estimate"),
                  query_number(report, "run.perplexity.error"));
}

struct time_cause time_cause(const json_t *report, int index) {
    const struct time_cause causes[TIME_CAUSES] = {
        {"device", report_is_of_gpu(report) ? "GPU work" : "Model's work",
         map_colour(DS4P_TIER_VRAM, 3)},
        {"copies", "Copies", map_colour(DS4P_TIER_RAM, 3)},
        {"cpu_experts", "CPU experts", map_colour(DS4P_TIER_RAM, 4)},
        {"disk", "Disk", map_colour(DS4P_TIER_DISK, 3)},
        {"other", "The rest", 245}};
    return causes[index];
}

void print_time(const json_t *report, bool colour, FILE *out) {
    const json_t *time = query(report, "decode.time_s");
    double tokens = query_number(report, "decode.tokens");
    double whole = query_number(report, "decode.seconds");
    if (!time || tokens == 0 || whole == 0) return;
    for (int i = 0; i < TIME_CAUSES; i++) {
        struct time_cause cause = time_cause(report, i);
        double seconds = fmin(query_number(time, cause.key), whole);
        int cells = (int)lround(BAR_CELLS * (seconds / whole));
        fprintf(out, "%-*s%-12s %9s %5.1f%%%s", TITLE_COLUMNS, i == 0 ? "A token" : "", cause.title,
                format_milliseconds(seconds / tokens).text, 100 * (seconds / whole),
                cells ? "  " : "");
        if (colour) fprintf(out, "\033[48;5;%dm", cause.colour);
        while (cells-- > 0) fputc(colour ? ' ' : '#', out);
        fputs(colour ? "\033[m\n" : "\n", out);
    }
    double launches = query_number(report, "decode.launches");
    if (launches > 0) print_row(out, "Launches", "%.0f a token", launches / tokens);
}

/* ---- Where the experts were ---- */

static void print_tier(const json_t *report, const char *title, const json_t *tier,
                       const char *counter, FILE *out) {
    fprintf(out, "%-7s %10s %9s %9s", title, tier ? size_at(tier, "bytes").text : "",
            tier ? count_at(tier, "slots").text : "",
            tier ? count_at(tier, "used_slots").text : "");
    static const char *const phases[] = {"decode", "prefill"};
    for (size_t i = 0; i < 2; i++) {
        const json_t *phase = query(report, phases[i]);
        fprintf(out, " %13s %5.1f%%", count_at(phase, counter).text, query_share(phase, counter));
    }
    fputc('\n', out);
}

/* With one card, the tier's own rows say it all. */
static size_t cards_to_show(const json_t *report) {
    size_t count = json_array_size(query(report, "cards"));
    return count > 1 ? count : 0;
}

static void print_card(const json_t *report, size_t index, FILE *out) {
    const json_t *card = json_array_get(query(report, "cards"), index);
    fprintf(out, " card %zu %10s %9s %9s %13s %5.1f%%%s\n", index + 1, size_at(card, "bytes").text,
            count_at(card, "slots").text, count_at(card, "used_slots").text,
            count_at(card, "decode.hits").text,
            100 * ratio(query_number(card, "decode.hits"), query_number(report, "decode.uses")),
            json_is_true(query(card, "dropped")) ? "  dropped" : "");
}

void print_tiers(const json_t *report, FILE *out) {
    fprintf(out, "%-6s %11s %9s %9s %20s %20s\n", "Tier", "Size", "Slots", "In use",
            "Uses in decode", "Uses in prefill");
    print_tier(report, first_tier(report)->title, query(report, "tiers.vram"), "vram_hits", out);
    for (size_t i = 0; i < cards_to_show(report); i++) print_card(report, i, out);
    print_tier(report, "RAM", query(report, "tiers.ram"), "ram_hits", out);
    print_tier(report, "Disk", NULL, "disk_reads", out);
}

static struct label rate_in_words(double rate, double ceiling) {
    if (rate == 0) return (struct label){""};
    if (ceiling == 0) return make_label(" at %s", format_bandwidth(rate).text);
    return make_label(" at %s, %.0f%% of the ceiling", format_bandwidth(rate).text,
                      100 * rate / ceiling);
}

static void print_link(const char *title, double bytes, const json_t *link, double ceiling,
                       FILE *out) {
    if (query_number(link, "busy_s") > 0)
        print_row(out, title, "%s; busy for %s%s", format_size(bytes).text,
                  duration_at(link, "busy_s").text,
                  rate_in_words(query_number(link, "bytes_per_s"), ceiling).text);
    else
        print_row(out, title, "%s", format_size(bytes).text);
}

static void print_uploads(const json_t *report, FILE *out) {
    double ceiling = query_number(report, "ceilings.copy_bytes_per_s");
    if (!cards_to_show(report))
        print_link(first_tier(report)->inflow, query_number(report, "bytes_copied"),
                   query(report, "copy"), ceiling, out);
    for (size_t i = 0; i < cards_to_show(report); i++) {
        const json_t *copy = query(json_array_get(query(report, "cards"), i), "copy");
        print_link(make_label("To card %zu", i + 1).text, query_number(copy, "bytes"), copy,
                   ceiling, out);
        ceiling =
            query_number(json_array_get(query(report, "helper_ceilings"), i), "copy_bytes_per_s");
    }
}

static struct label part_in_words(const json_t *prefetches, const char *key) {
    return make_label("%s %s (%.0f%%)", count_at(prefetches, key).text, key,
                      100 *
                          ratio(query_number(prefetches, key), query_number(prefetches, "issued")));
}

static void print_cpu_experts(const json_t *report, FILE *out) {
    uint64_t whole = query_count(report, "decode.cpu_experts"),
             split = query_count(report, "decode.split_experts");
    if (whole + split == 0) return;
    print_row(
        out, "On the CPU", "%s %s%s%s", count_at(report, "decode.cpu_experts").text,
        whole == 1 ? "miss" : "misses",
        split
            ? make_label(" and part of %s more", count_at(report, "decode.split_experts").text).text
            : "",
        rate_in_words(query_number(report, "cpu.bytes_per_s"),
                      query_number(report, "ceilings.cpu_expert_bytes_per_s"))
            .text);
}

static void print_table(const json_t *decode, FILE *out) {
    if (query_count(decode, "table.rows") > 0)
        print_row(out, "Table", "%s row%s; waiting for them took %.1f%% of decode's time",
                  count_at(decode, "table.rows").text, plural(query_count(decode, "table.rows")),
                  100 *
                      ratio(query_number(decode, "table.wait_s"), query_number(decode, "seconds")));
}

void print_traffic(const json_t *report, FILE *out) {
    const json_t *ceilings = query(report, "ceilings"), *prefetches = query(report, "prefetches");
    print_ceilings(report, out);
    print_uploads(report, out);
    print_link("From disk", query_number(report, "bytes_read"), query(report, "read"),
               query_number(ceilings, "read_bytes_per_s"), out);
    if (query_count(report, "bytes_written_back") > 0)
        print_row(out, first_tier(report)->outflow, "%s",
                  size_at(report, "bytes_written_back").text);
    print_table(query(report, "decode"), out);
    print_cpu_experts(report, out);
    if (query_count(prefetches, "issued") > 0)
        print_row(out, "Prefetches", "%s, %s, %s", part_in_words(prefetches, "useful").text,
                  part_in_words(prefetches, "late").text, part_in_words(prefetches, "wasted").text);
    else if (prefetches)
        print_row(out, "Prefetches", "none");
}

/* As if the page's thread took its time from decoding, which it does only on a full machine. */
static double counting_share(const json_t *report) {
    const json_t *counting = query(report, "counting");
    double update = ratio(query_number(counting, "updates_s"), query_number(counting, "updates"));
    return ratio(query_number(counting, "decode_s"), query_number(report, "decode.seconds")) +
           update / UPDATE_SECONDS;
}

void print_memory(const json_t *report, FILE *out) {
    const char *peak = query(report, "device.peak_driver_bytes") ? "device.peak_driver_bytes"
                                                                 : "device.peak_bytes";
    if (query(report, "plan"))
        print_row(out, first_tier(report)->peak, "%s; the plan was %s, of a budget of %s",
                  size_at(report, peak).text, size_at(report, "plan.vram_bytes").text,
                  size_at(report, "plan.vram_budget").text);
    for (size_t i = 0; i < json_array_size(query(report, "plan.helpers")); i++) {
        const json_t *plan = json_array_get(query(report, "plan.helpers"), i);
        print_row(out, "", "card %zu has %s, of a budget of %s", i + 2,
                  size_at(plan, "vram_bytes").text, size_at(plan, "vram_budget").text);
    }
    if (query(report, "device.budget_bytes"))
        print_row(out, "Allowed", "%s of VRAM by the system now",
                  size_at(report, "device.budget_bytes").text);
    if (query_count(report, "device.spilled_bytes") > 0)
        print_row(out, "Spilled", "%s to system memory",
                  size_at(report, "device.spilled_bytes").text);
    if (query(report, "tiers.ram.pinned_bytes"))
        print_row(out, "Pinned", "%s", size_at(report, "tiers.ram.pinned_bytes").text);
    if (query(report, "heap.allocated_bytes"))
        print_row(out, "Heap", "%s allocated, %s resident (%s)",
                  size_at(report, "heap.allocated_bytes").text,
                  size_at(report, "heap.resident_bytes").text,
                  query_text(report, "heap.allocator"));
    if (query(report, "counting") && query_number(report, "decode.seconds") > 0)
        print_row(out, "Counting", "takes %.2f%% of decode's time", 100 * counting_share(report));
}
