/* A forecast starts from what was measured, and uses models only for ratios: the run's own LRU
 * curve for how its misses would shrink, and the cost model for how the waits would follow. So it
 * keeps whatever the policy, the prefetching and the machine did better or worse than those. */
#include "tools/report/verdict.h"

#include "tools/report/cost.h"
#include "tools/report/query.h"
#include "tools/report/rows.h"

#include <math.h>
#include <string.h>

static const double DEFAULT_VRAM_BYTES = 8 * 0x1p30, DEFAULT_RAM_BYTES = 32 * 0x1p30;
static const double DISK_SPEED_UP = 2;
static const double LEAST_GAIN = 0.01;

/* Fewer say more of the tiers' first contents than of the routing. */
enum { TELLING_TOKENS = 100 };

struct run {
    const json_t *report;
    struct costs costs;
    struct misses misses;
    struct token_time measured;
    double other_seconds;
    double vram_slots, ram_slots, all_experts;
};

/* ---- Forecasting ---- */

static double lru_misses(const struct run *run, double slots) {
    const json_t *points = query(run->report, "miss_curve.misses");
    double at = ratio(slots, query_number(run->report, "miss_curve.step_slots"));
    if (slots >= run->all_experts || at >= (double)json_array_size(points)) return 0;
    double below = json_number_value(json_array_get(points, (size_t)at));
    double above = json_number_value(json_array_get(points, (size_t)at + 1));
    return fmax(below + (above - below) * (at - floor(at)), 0);
}

/* Misses that a cache of this size need not have had came from filling it, and would stay. */
static double misses_kept(const struct run *run, double slots, double more) {
    double now = lru_misses(run, slots);
    return now > 0 ? fmin(lru_misses(run, slots + more) / now, 1) : 1;
}

static double scaled(double measured, double modelled, double modelled_then) {
    return modelled > 0 ? measured * modelled_then / modelled : measured;
}

static json_t *forecast(const struct run *run, const char *change, double more_vram_slots,
                        double more_ram_slots, double disk_speed_up) {
    double outside_vram =
        (run->misses.ram + run->misses.disk) * misses_kept(run, run->vram_slots, more_vram_slots);
    double on_disk = run->misses.disk * misses_kept(run, run->vram_slots + run->ram_slots,
                                                    more_vram_slots + more_ram_slots);
    on_disk = fmin(on_disk, outside_vram);
    struct costs costs = run->costs;
    costs.read_rate *= disk_speed_up;
    struct token_time now = cost_estimate(&run->costs, run->misses);
    struct token_time then =
        cost_estimate(&costs, (struct misses){outside_vram - on_disk, on_disk});
    double seconds = run->other_seconds + run->measured.device +
                     scaled(run->measured.ram, now.ram, then.ram) +
                     scaled(run->measured.disk, now.disk, then.disk);
    /* Where every expert fits in memory, the disk is read only until the tiers have filled. */
    bool is_passing = !more_vram_slots && run->vram_slots + run->ram_slots >= run->all_experts;
    bool helps = !is_passing &&
                 run->other_seconds + token_seconds(run->measured) >= seconds * (1 + LEAST_GAIN);
    return json_pack("{ss sf sf sf sb}", "change", change, "tokens_per_s", ratio(1, seconds),
                     "vram_hit_share", 1 - outside_vram, "disk_read_share", on_disk, "helps",
                     helps);
}

static json_t *with(json_t *forecast, const char *key, json_t *value) {
    json_object_set_new(forecast, key, value);
    return forecast;
}

static json_t *with_size(json_t *forecast, double bytes, bool is_asked) {
    with(forecast, "more_bytes", json_integer((json_int_t)bytes));
    return is_asked ? with(forecast, "asked", json_true()) : forecast;
}

static json_t *forecasts(struct run *run, struct upgrades upgrades) {
    json_t *list = json_array();
    if (!costs_from_report(run->report, &run->costs) || !query(run->report, "miss_curve"))
        return list;
    double slot_bytes = ratio(query_number(run->report, "tiers.vram.bytes"), run->vram_slots);
    double vram = upgrades.vram_bytes ? upgrades.vram_bytes : DEFAULT_VRAM_BYTES;
    double ram = upgrades.ram_bytes ? upgrades.ram_bytes : DEFAULT_RAM_BYTES;
    json_array_append_new(list, with_size(forecast(run, "vram", ratio(vram, slot_bytes), 0, 1),
                                          vram, upgrades.vram_bytes > 0));
    json_array_append_new(list, with_size(forecast(run, "ram", 0, ratio(ram, slot_bytes), 1), ram,
                                          upgrades.ram_bytes > 0));
    json_array_append_new(list, with(forecast(run, "disk", 0, 0, DISK_SPEED_UP), "times_as_fast",
                                     json_real(DISK_SPEED_UP)));
    return list;
}

void verdict_add(json_t *report, struct upgrades upgrades) {
    const json_t *time = query(report, "decode.time_s");
    double tokens = query_number(report, "decode.tokens");
    struct run run = {.report = report,
                      .misses = misses_from_report(report),
                      .measured = {ratio(query_number(time, "device"), tokens),
                                   ratio(query_number(time, "copies"), tokens),
                                   ratio(query_number(time, "disk"), tokens)},
                      .other_seconds = ratio(query_number(time, "other"), tokens),
                      .vram_slots = query_number(report, "tiers.vram.slots"),
                      .ram_slots = query_number(report, "tiers.ram.slots"),
                      .all_experts = query_total_experts(query(report, "settings"))};
    /* Without a card, the same cores would compute those experts wherever they lay. */
    *(report_is_of_gpu(report) ? &run.measured.ram : &run.measured.device) +=
        ratio(query_number(time, "cpu_experts"), tokens);
    double whole = token_seconds(run.measured) + run.other_seconds;
    json_object_del(report, "verdict");
    if (!(whole > 0)) return;

    const struct {
        const char *name;
        double seconds;
    } limits[] = {{"device", run.measured.device},
                  {"vram", run.measured.ram},
                  {"disk", run.measured.disk},
                  {"other", run.other_seconds}},
      *limit = limits;
    for (size_t i = 1; i < sizeof limits / sizeof *limits; i++)
        if (limits[i].seconds > limit->seconds) limit = &limits[i];
    json_object_set_new(report, "verdict",
                        json_pack("{ss sf so}", "limit", limit->name, "time_share",
                                  limit->seconds / whole, "forecasts", forecasts(&run, upgrades)));
}

/* ---- In words ---- */

struct sentence verdict_cause(const json_t *report) {
    const char *limit = query_text(report, "verdict.limit");
    double percent = 100 * query_number(report, "verdict.time_share");
    struct misses misses = misses_from_report(report);
    struct sentence sentence = {""};
    if (strcmp(limit, "disk") == 0)
        snprintf(sentence.text, sizeof sentence.text,
                 "The disk limits speed: %.1f%% of uses are read from it, and waiting for them "
                 "takes %.0f%% of the time.",
                 100 * misses.disk, percent);
    else if (strcmp(limit, "vram") == 0)
        snprintf(sentence.text, sizeof sentence.text,
                 "The size of %s limits speed: %.1f%% of uses miss it, and copying them or "
                 "computing them on the CPU takes %.0f%% of the time.",
                 first_tier(report)->name, 100 * (misses.ram + misses.disk), percent);
    else if (strcmp(limit, "device") == 0)
        snprintf(sentence.text, sizeof sentence.text,
                 "The %s limits speed: its own work takes %.0f%% of the time.",
                 report_is_of_gpu(report) ? "GPU" : "CPU", percent);
    else if (strcmp(limit, "other") == 0)
        snprintf(sentence.text, sizeof sentence.text,
                 "Work on the host, outside the model, takes %.0f%% of the time. The processor "
                 "may be busy with other programs.",
                 percent);
    return sentence;
}

static struct label round_size(double bytes) {
    return fmod(bytes, 0x1p30) == 0 ? make_label("%.0f GiB", bytes / 0x1p30) : format_size(bytes);
}

static bool helps(const json_t *report, const json_t *forecast) {
    return json_is_true(query(forecast, "helps")) &&
           query_number(forecast, "tokens_per_s") >=
               query_number(report, "decode.tokens_per_s") * (1 + LEAST_GAIN);
}

static struct sentence describe(const json_t *report, const json_t *forecast) {
    const char *change = query_text(forecast, "change");
    double rate = query_number(forecast, "tokens_per_s");
    double gain = 100 * (ratio(rate, query_number(report, "decode.tokens_per_s")) - 1);
    struct label what =
        strcmp(change, "disk") == 0
            ? make_label("A disk twice as fast")
            : make_label("%s more %s", round_size(query_number(forecast, "more_bytes")).text,
                         strcmp(change, "vram") == 0 ? first_tier(report)->name : "RAM");
    struct sentence sentence;
    if (!helps(report, forecast))
        snprintf(sentence.text, sizeof sentence.text, "%s would not help.", what.text);
    else
        snprintf(sentence.text, sizeof sentence.text, "%s would give about %s tokens/s (+%.0f%%).",
                 what.text, format_rate(rate).text, gain);
    return sentence;
}

struct advice verdict_advice(const json_t *report) {
    const json_t *list = query(report, "verdict.forecasts");
    struct advice advice = {0};
    for (size_t i = 0; i < json_array_size(list) && advice.count < MOST_FORECASTS; i++) {
        const json_t *forecast = json_array_get(list, i);
        if (helps(report, forecast) || query(forecast, "asked"))
            advice.lines[advice.count++] = describe(report, forecast);
    }
    return advice;
}

static void print_remarks(const json_t *report, FILE *out) {
    double slots =
        query_number(report, "tiers.vram.slots") + query_number(report, "tiers.ram.slots");
    double experts = query_total_experts(query(report, "settings"));
    if (query_count(report, "decode.disk_reads") > 0 && slots >= experts)
        print_row(out, "",
                  "Every expert fits in memory, so the disk goes quiet once the tiers have "
                  "filled.");
    if (json_array_size(query(report, "fallbacks")) > 0)
        print_row(out, "", "Mending the fallbacks above may help, and costs nothing.");
    if (query_count(report, "decode.tokens") < TELLING_TOKENS)
        print_row(out, "", "This rests on fewer than %d tokens, so take it as rough.",
                  TELLING_TOKENS);
}

void verdict_print(const json_t *report, FILE *out) {
    if (!*verdict_cause(report).text) return;
    print_row(out, "Verdict", "%s", verdict_cause(report).text);
    struct advice advice = verdict_advice(report);
    for (size_t i = 0; i < advice.count; i++) print_row(out, "", "%s", advice.lines[i].text);
    print_remarks(report, out);
}
