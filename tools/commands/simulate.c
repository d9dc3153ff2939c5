/* ds4-pager simulate: replays recorded routing through the pager's residency and policies. */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/io/interrupt.h"
#include "tools/io/output.h"
#include "tools/report/query.h"
#include "tools/report/store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define YARDSTICK "belady"

struct settings {
    struct operands traces;
    const char *vram_slots, *ram_slots, *policies;
    int cpu_experts;
    bool cold, json;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{NULL}, "TRACE...", OPTION_OPERANDS, FIELD(traces),
     .help = "what --trace-out wrote; several are replayed one after another"},
    {{"--vram-slots"}, "N,...", OPTION_TEXT, FIELD(vram_slots),
     .help = "experts on the device, as numbers or shares such as 17%; N/N is two cards; "
             "default: as recorded"},
    {{"--ram-slots"}, "N,...", OPTION_TEXT, FIELD(ram_slots),
     .help = "experts in RAM; default: as recorded, else all"},
    {{"--policy"}, "NAME,...", OPTION_TEXT, FIELD(policies),
     .help = "auto, forecast, lru, or belady: the optimum, which is always shown"},
    {{"--cpu-experts"}, "off|on", OPTION_CHOICE, FIELD(cpu_experts),
     .help = "on: the CPU computes misses, and the policy chooses which are copied too"},
    {{"--cold"}, NULL, OPTION_FLAG, FIELD(cold),
     .help = "start with empty tiers, even if they are as large as the recorded run's"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print one report per line"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {{"Options", options, 0}, {0}};

enum { MAX_ITEMS = 256, ITEM_BYTES = 96 };

struct list {
    char items[MAX_ITEMS][ITEM_BYTES];
    size_t count;
};

struct slot_counts {
    struct slots {
        uint32_t by_card[MOST_CARDS], cards;
    } values[MAX_ITEMS];
    size_t count;
};

struct sweep {
    const struct settings *settings;
    ds4p_trace *trace;
    struct list policies;
    struct slot_counts vram, ram;
    bool has_heading, has_recorded_start, has_helpers;
};

/* ---- Lists ---- */

static enum outcome split(const char *option, const char *text, struct list *list) {
    list->count = 0;
    for (const char *item = text;; item++) {
        size_t length = strcspn(item, ",");
        if (!length || length >= ITEM_BYTES || list->count == MAX_ITEMS)
            return misused("%s takes up to %d values with commas between them, not '%s'.", option,
                           MAX_ITEMS, text);
        snprintf(list->items[list->count++], ITEM_BYTES, "%.*s", (int)length, item);
        if (!*(item += length)) return DONE;
    }
}

static bool parse_slots(const char *text, double experts, uint32_t *slots) {
    char *end;
    double value = strtod(text, &end);
    bool is_share = strcmp(end, "%") == 0;
    if (is_share ? !(value > 0 && value <= 100)
                 : *end || !(value >= 1 && value <= INT32_MAX) || value != floor(value))
        return false;
    *slots = is_share ? fmax(round(value * experts / 100), 1) : value;
    return true;
}

/* Cuts `text` up. */
static bool parse_cards(char *text, double experts, uint32_t most_cards, struct slots *slots) {
    for (; text; slots->cards++)
        if (slots->cards == most_cards ||
            !parse_slots(strsep(&text, "/"), experts, &slots->by_card[slots->cards]))
            return false;
    return true;
}

static enum outcome read_slots(const char *option, const char *text, const ds4p_trace_info *info,
                               uint32_t most_cards, struct slot_counts *counts) {
    *counts = (struct slot_counts){.count = 1};
    if (!text) return DONE;
    struct list list;
    TRY(split(option, text, &list));
    counts->count = list.count;
    for (size_t i = 0; i < list.count; i++) {
        char item[ITEM_BYTES];
        memcpy(item, list.items[i], sizeof item);
        if (!parse_cards(item, info->total_experts, most_cards, &counts->values[i]))
            return misused("%s takes numbers of experts such as 1900, or shares such as 17%%, not "
                           "'%s'.",
                           option, list.items[i]);
    }
    return DONE;
}

/* ---- The table ---- */

static void print_heading(const ds4p_trace_info *info, const json_t *report) {
    safe_text_print(info->model, stdout);
    printf("%s%u layer%s choosing %u of %s%u expert%s\n", *info->model ? ": " : "", info->layers,
           plural(info->layers), info->top_k,
           info->total_experts < info->layers * info->experts ? "up to " : "", info->experts,
           plural(info->experts));
    printf("%s token%s decoded", format_count(query_count(report, "decode.tokens")).text,
           plural(query_count(report, "decode.tokens")));
    uint64_t prompt = query_count(report, "prefill.tokens");
    if (prompt) printf(", besides %s of prompts", format_count(prompt).text);
    printf("\n\n%-21s%-11s%-16s%s\n", "        Slots", "", "      Hits", "   For each token");
    printf("%12s%9s  %-9s%7s%7s%9s%8s%8s%9s\n", "Device", "RAM", "Policy", "Device", "RAM",
           "Misses", "Copies", "Reads", "/ best");
}

static double count_misses(const json_t *report) {
    return query_number(report, "decode.uses") - query_number(report, "decode.vram_hits");
}

static void print_cards(const json_t *report) {
    const json_t *cards = query(report, "cards"), *decode = query(report, "decode");
    for (size_t i = 0; json_array_size(cards) > 1 && i < json_array_size(cards); i++) {
        const json_t *card = json_array_get(cards, i);
        printf("%7s%16s  card %-2zu%6.1f%%%16.1f\n", format_count(query_count(card, "slots")).text,
               "", i + 1,
               100 * ratio(query_number(card, "decode.hits"), query_number(decode, "uses")),
               ratio(query_number(card, "decode.misses"), query_number(decode, "tokens")));
    }
}

static void print_row(struct sweep *sweep, const json_t *report, const json_t *best) {
    const ds4p_trace_info *info = ds4p_trace_describe(sweep->trace);
    if (!sweep->has_heading) print_heading(info, report);
    sweep->has_heading = true;
    const json_t *decode = query(report, "decode");
    double tokens = query_number(decode, "tokens"), misses = count_misses(report);
    uint64_t vram = (uint64_t)query_sum(query(report, "cards"), "slots");
    bool recorded = strcmp(query_text(report, "settings.start"), "recorded") == 0;
    sweep->has_recorded_start |= recorded;
    sweep->has_helpers |= json_array_size(query(report, "cards")) > 1;
    printf("%7s%4.0f%%%9s%c %-9s%6.1f%%%6.1f%%%9.1f%8.1f%8.1f%9s\n", format_count(vram).text,
           100 * ratio(vram, info->total_experts),
           format_count(query_count(report, "settings.ram_slots")).text, recorded ? '*' : ' ',
           query_text(report, "settings.policy"), query_share(decode, "vram_hits"),
           query_share(decode, "ram_hits"), ratio(misses, tokens),
           ratio(query_number(decode, "copies"), tokens),
           ratio(query_number(decode, "disk_reads"), tokens),
           count_misses(best) > 0 ? make_label("%.2f", misses / count_misses(best)).text : "-");
    print_cards(report);
}

static void print_footnotes(const struct sweep *sweep) {
    puts("\nMisses are uses of experts not on the device, and reads those not in RAM either.\n"
         "The last column compares misses with the fewest possible, which are belady's.");
    if (sweep->has_helpers)
        puts("A card's misses are those that it computed, and the CPU did not.");
    if (sweep->has_recorded_start)
        puts("* Starts with what the recorded run had loaded. Other sizes start empty, as all\n"
             "  do with --cold.");
}

static enum outcome print_json(json_t *report, const json_t *best) {
    if (json_object_set(report, YARDSTICK, query(best, "decode")) != 0) return out_of_memory();
    return report_show_json(report);
}

/* ---- Sweeping ---- */

static enum outcome replay(const struct sweep *sweep, ds4p_simulation_options simulation,
                           const char *policy, json_t **report) {
    if (interrupt_signal()) return INTERRUPTED;
    simulation.policy = policy;
    char *text;
    ds4p_error error;
    TRY(outcome_of(ds4p_simulate(sweep->trace, &simulation, &text, &error), &error));
    *report = json_loads(text, 0, NULL);
    ds4p_free(text);
    return *report ? DONE : out_of_memory();
}

static enum outcome show_policy(struct sweep *sweep, ds4p_simulation_options simulation,
                                const char *policy, const json_t *best) {
    json_t *report;
    TRY(replay(sweep, simulation, policy, &report));
    enum outcome outcome = DONE;
    if (sweep->settings->json)
        outcome = print_json(report, best);
    else if (strcmp(policy, YARDSTICK) != 0)
        print_row(sweep, report, best);
    json_decref(report);
    return outcome;
}

static enum outcome show_size(struct sweep *sweep, const struct slots *vram, uint32_t ram_slots) {
    ds4p_simulation_options simulation = {.size = sizeof simulation,
                                          .vram_slots = vram->by_card[0],
                                          .helper_vram_slots = vram->by_card + 1,
                                          .helper_count = vram->cards ? vram->cards - 1 : 0,
                                          .ram_slots = ram_slots,
                                          .cpu_experts = sweep->settings->cpu_experts,
                                          .cold = sweep->settings->cold};
    json_t *best;
    TRY(replay(sweep, simulation, YARDSTICK, &best));
    enum outcome outcome = DONE;
    for (size_t i = 0; outcome == DONE && i < sweep->policies.count; i++)
        outcome = show_policy(sweep, simulation, sweep->policies.items[i], best);
    if (outcome == DONE && !sweep->settings->json) print_row(sweep, best, best);
    json_decref(best);
    return outcome == DONE ? output_flush() : outcome;
}

static enum outcome show_sweep(struct sweep *sweep) {
    const struct settings *settings = sweep->settings;
    const ds4p_trace_info *info = ds4p_trace_describe(sweep->trace);
    TRY(split("--policy", settings->policies ? settings->policies : "auto", &sweep->policies));
    TRY(read_slots("--vram-slots", settings->vram_slots, info, MOST_CARDS, &sweep->vram));
    TRY(read_slots("--ram-slots", settings->ram_slots, info, 1, &sweep->ram));
    for (size_t vram = 0; vram < sweep->vram.count; vram++)
        for (size_t ram = 0; ram < sweep->ram.count; ram++)
            TRY(show_size(sweep, &sweep->vram.values[vram], sweep->ram.values[ram].by_card[0]));
    if (!settings->json) print_footnotes(sweep);
    return DONE;
}

static enum outcome simulate(const void *parsed) {
    struct sweep sweep = {.settings = parsed};
    const struct operands *traces = &sweep.settings->traces;
    if (!traces->count) return misused("name a trace. `ds4-pager run --trace-out FILE` makes one.");
    ds4p_error error;
    TRY(outcome_of(ds4p_trace_open(traces->list, traces->count, &sweep.trace, &error), &error));
    enum outcome outcome = show_sweep(&sweep);
    ds4p_trace_close(sweep.trace);
    return outcome;
}

const struct command simulate_command = {
    .name = "simulate",
    .summary = "Replay recorded routing with other memory sizes or policies",
    .usage = "TRACE... --vram-slots N [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = simulate,
};
