#include "tools/report/estimate.h"

#include "tools/report/cost.h"
#include "tools/report/draft_cost.h"
#include "tools/report/query.h"
#include "tools/report/rows.h"

#include <math.h>
#include <string.h>

static const double PROMPT_TOKENS = 4096;

static double helper_slots(const json_t *plan) {
    return query_sum(query(plan, "helpers"), "vram_slots");
}

static json_t *prefill_estimate(const struct costs *costs, const json_t *plan) {
    double tokens = fmin(PROMPT_TOKENS, query_number(plan, "context"));
    double chunks = ceil(ratio(tokens, query_number(plan, "batch")));
    double passes = chunks * (1 - pow(1 - costs->top_k / costs->experts, ratio(tokens, chunks)));
    double outside_vram = round(costs->layers * costs->experts) - query_number(plan, "vram_slots");
    double on_disk = fmax(outside_vram - helper_slots(plan) - query_number(plan, "ram_slots"), 0);
    double seconds = cost_prefill_at_limit(costs, chunks, passes * outside_vram, passes * on_disk);
    /* With nothing to move, only arithmetic limits a prompt, and that is not modelled. */
    if (outside_vram <= 0 || !costs->is_gpu) return NULL;
    return json_pack("{sI sf}", "tokens", (json_int_t)tokens, "floor_tokens_per_s",
                     ratio(tokens, seconds));
}

static json_t *drafting_estimate(const json_t *report, struct token_time plain) {
    struct draft_estimate estimate;
    if (!draft_estimate(report, plain, &estimate)) return NULL;
    return json_pack("{sf ss}", "tokens_per_s", ratio(1, estimate.seconds), "text", estimate.text);
}

void estimate_add(json_t *report) {
    struct costs costs;
    if (!costs_from_report(report, &costs)) return;
    const json_t *plan = query(report, "plan");
    double own = ratio(query_total_experts(query(report, "model")), query_paged_experts(report));
    struct misses misses =
        misses_typical(&costs, own * (query_number(plan, "vram_slots") + helper_slots(plan)),
                       own * query_number(plan, "ram_slots"));
    struct token_time time = cost_estimate(&costs, misses);
    // clang-format off
    json_object_set_new(report, "estimate", json_pack("{s{sf sf sf sf s{sf sf sf}} so* so*}",
        "decode",
            "tokens_per_s", ratio(1, token_seconds(time)),
            "floor_tokens_per_s", ratio(1, token_seconds(cost_at_limit(&costs, misses))),
            "vram_hit_share", 1 - misses.ram - misses.disk,
            "disk_read_share", misses.disk,
            "token_s",
                "device", time.device,
                "ram", time.ram,
                "disk", time.disk,
        "draft", drafting_estimate(report, time),
        "prefill", prefill_estimate(&costs, plan)));
    // clang-format on
}

/* ---- In words ---- */

static void print_speeds(const json_t *report, FILE *out) {
    const struct tier_words *tier = first_tier(report);
    const char *const links[][2] = {{"vram_bytes_per_s", tier->title},
                                    {"copy_bytes_per_s", tier->link},
                                    {"ram_bytes_per_s", "RAM"},
                                    {"cpu_expert_bytes_per_s", "CPU on experts"},
                                    {"read_bytes_per_s", "Disk"}};
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        fprintf(out, "%-*s%-15s %11s  %s\n", TITLE_COLUMNS, i == 0 ? "Ceilings" : "", links[i][1],
                format_bandwidth(query_number(query(report, "ceilings"), links[i][0])).text,
                query_text(query(report, "ceiling_sources"), links[i][0]));
    const json_t *helpers = query(report, "helper_ceilings"),
                 *sources = query(report, "helper_ceiling_sources");
    for (size_t i = 0; i < json_array_size(helpers); i++)
        fprintf(out, "%-*s%-15s %11s  %s\n", TITLE_COLUMNS, "",
                make_label("RAM to card %zu", i + 2).text,
                format_bandwidth(query_number(json_array_get(helpers, i), "copy_bytes_per_s")).text,
                query_text(json_array_get(sources, i), "copy_bytes_per_s"));
}

static void print_part(const char *title, const json_t *plan, const char *key, const char *what,
                       FILE *out) {
    if (query_number(plan, key) > 0)
        fprintf(out, "%-*s%10s  %s\n", TITLE_COLUMNS, title, size_at(plan, key).text, what);
}

static struct label experts_in_words(double count, double all) {
    return make_label("%s of %s expert%s (%.0f%%)", format_count((uint64_t)count).text,
                      format_count((uint64_t)all).text, plural((uint64_t)all),
                      100 * ratio(count, all));
}

/* What every card has. */
static void print_slots(const json_t *plan, double all, FILE *out) {
    print_part("", plan, "driver_bytes", "the driver", out);
    print_part("", plan, "vram_slot_bytes",
               experts_in_words(query_number(plan, "vram_slots"), all).text, out);
    print_part("", plan, "vram_bytes",
               make_label("in all, of a budget of %s", size_at(plan, "vram_budget").text).text,
               out);
}

static void print_memory_plan(const json_t *report, FILE *out) {
    const json_t *plan = query(report, "plan");
    double all = query_paged_experts(report);
    double vram = query_number(plan, "vram_slots") + helper_slots(plan),
           ram = query_number(plan, "ram_slots");
    print_part(first_tier(report)->title, plan, "weight_bytes", "weights", out);
    print_part("", plan, "state_bytes",
               make_label("a context of %s token%s", count_at(plan, "context").text,
                          plural(query_count(plan, "context")))
                   .text,
               out);
    print_part("", plan, "scratch_bytes",
               make_label("scratch; prompts are read %s token%s at a time",
                          count_at(plan, "batch").text, plural(query_count(plan, "batch")))
                   .text,
               out);
    print_part("", plan, "draft_model_vram_bytes", "the model that drafts", out);
    print_slots(plan, all, out);
    for (size_t i = 0; i < json_array_size(query(plan, "helpers")); i++) {
        const json_t *helper = json_array_get(query(plan, "helpers"), i);
        print_part(make_label("Card %zu", i + 2).text, helper, "scratch_bytes", "scratch", out);
        print_part("", helper, "weight_bytes", "the experts' biases", out);
        print_slots(helper, all, out);
    }
    print_part("RAM", plan, "ram_slot_bytes", experts_in_words(ram, all).text, out);
    print_part("", plan, "draft_model_ram_bytes", "the model that drafts", out);
    double left = fmax(all - vram - ram, 0);
    if (left > 0)
        fprintf(out, "%-*s%10s  %s\n", TITLE_COLUMNS, "Disk only",
                format_size(query_number(report, "model.expert_bytes") * left / all).text,
                experts_in_words(left, all).text);
}

/* The budget of a cache that is off is a byte, and of one without limit the largest there is. */
static bool has_sized_cache(const json_t *report) {
    double budget = query_number(report, "prompt_cache.budget");
    return budget > 1 && budget < (double)INT64_MAX;
}

/* How the plan of `chat` and `serve` differs, and the options that would show it. */
static void print_conversation(const json_t *report, FILE *out) {
    const json_t *plan = query(report, "plan"), *theirs = query(report, "conversation");
    uint64_t context = query_count(theirs, "context"), slots = query_count(theirs, "vram_slots"),
             ram_slots = query_count(theirs, "ram_slots");
    if (!theirs) return;
    bool is_longer = context != query_count(plan, "context");
    bool has_fewer =
        slots + ram_slots < query_count(plan, "vram_slots") + query_count(plan, "ram_slots");
    fputc('\n', out);
    if (is_longer)
        print_row(out, "Context",
                  "`run` and `bench` take this one, unless they need more. `chat` and `serve` take "
                  "%s tokens, in %s, which leaves %s for %s expert%s.",
                  format_count(context).text, size_at(theirs, "state_bytes").text,
                  first_tier(report)->name, format_count(slots).text, plural(slots));
    else
        print_row(out, "Context", "`run`, `bench`, `chat` and `serve` all start with this one.");
    struct label cache_option = {""};
    if (has_sized_cache(report)) {
        print_row(out, "Cache",
                  "`chat` and `serve` keep up to %s of conversations in RAM, beside %s expert%s.",
                  size_at(report, "prompt_cache.budget").text, format_count(ram_slots).text,
                  plural(ram_slots));
        if (has_fewer && query_count(theirs, "ram_budget") < query_count(plan, "ram_budget"))
            cache_option =
                make_label(" --cache-ram %s",
                           format_size_option(query_number(report, "prompt_cache.budget")).text);
    }
    if (is_longer || *cache_option.text)
        print_row(out, "", "For their plan, add%s%s.",
                  is_longer ? make_label(" -c %llu", (unsigned long long)context).text : "",
                  cache_option.text);
}

static void print_drafting(const json_t *estimate, FILE *out) {
    const json_t *draft = query(estimate, "draft");
    if (!draft) return;
    double speed = query_number(draft, "tokens_per_s");
    if (speed < 1.02 * query_number(estimate, "decode.tokens_per_s"))
        print_row(out, "Drafts",
                  "would gain little or nothing here, and stop when they do not pay");
    else
        print_row(out, "Drafts", "about %s tokens/s %s", format_rate(speed).text,
                  strcmp(query_text(draft, "text"), "mixed") == 0
                      ? "on mixed text, if the drafter is right as often as published ones"
                      : "while a reply copies earlier text, as an edit does");
}

static void print_estimate(const json_t *report, FILE *out) {
    const json_t *decode = query(report, "estimate.decode");
    const json_t *prefill = query(report, "estimate.prefill");
    double vram = query_number(decode, "vram_hit_share");
    double disk = query_number(decode, "disk_read_share");
    print_row(out, "Estimate", "about %s tokens/s in decode. This is not a measurement.",
              format_rate(query_number(decode, "tokens_per_s")).text);
    print_row(out, "",
              "With routing like that of recorded models, %.0f%% of uses come from %s, %.0f%% "
              "from RAM and %.1f%% from disk. A token then takes %s of %s work, %s for misses and "
              "%s for the disk.",
              100 * vram, first_tier(report)->name, 100 * fmax(1 - vram - disk, 0), 100 * disk,
              format_milliseconds(query_number(decode, "token_s.device")).text,
              report_is_of_gpu(report) ? "GPU" : "CPU",
              format_milliseconds(query_number(decode, "token_s.ram")).text,
              format_milliseconds(query_number(decode, "token_s.disk")).text);
    print_drafting(query(report, "estimate"), out);
    print_row(out, "Limit", "the ceilings allow %s tokens/s in decode%s",
              format_rate(query_number(decode, "floor_tokens_per_s")).text,
              prefill ? make_label(", and %s for a prompt of %s",
                                   format_rate(query_number(prefill, "floor_tokens_per_s")).text,
                                   count_at(prefill, "tokens").text)
                            .text
                      : "");
}

static void print_described(const json_t *described, FILE *out) {
    const json_t *helpers = query(described, "helper_vram_bytes");
    print_row(out, "Machine", "as described: a card of %s, and %s of RAM",
              size_at(described, "vram_bytes").text, size_at(described, "ram_bytes").text);
    for (size_t i = 0; i < json_array_size(helpers); i++)
        print_row(out, make_label("Card %zu", i + 2).text, "a helper of %s",
                  format_size(json_number_value(json_array_get(helpers, i))).text);
}

void render_plan(const json_t *report, FILE *out) {
    const json_t *described = query(report, "described");
    print_model(report, out);
    if (described)
        print_described(described, out);
    else
        print_device(report, out);
    print_speeds(report, out);
    fputc('\n', out);
    print_memory_plan(report, out);
    print_conversation(report, out);
    if (!query(report, "estimate")) return;
    fputc('\n', out);
    print_estimate(report, out);
}
