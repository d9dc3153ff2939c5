#include "tools/report/cost.h"

#include "base/units.h"
#include "tools/report/query.h"

#include <math.h>
#include <string.h>

/* What a kernel that streams a large matrix gets of the memory's ceiling. */
static const double VRAM_EFFICIENCY = 0.8;
/* Some operations share a kernel. */
static const double LAUNCHES_PER_OPERATION = 0.65;
/* A kernel has to start, fill the card and drain. The host launches the next meanwhile. */
static const double ROUND_TRIPS_PER_LAUNCH = 0.37;
/* An expert that the CPU computes may not be copied, and so be missed again. */
static const double MISSED_AGAIN = 1.1;
/* One expert's reads do not keep a disk's queue full. */
static const double READ_EFFICIENCY = 0.85;
/* The bus and the CPU slow each other down. */
static const double SHARING_EFFICIENCY = 0.7;
/* Of a split expert, the least that crosses the bus. */
static const double DOWN_SHARE = 1.0 / 3;
/* The cache that halves the misses of the rest holds about this many tokens' experts. */
static const double HALVING_TOKENS = 3;

enum { MOST_TOP_K = 64 };

/* The host waits for a helper's rows too, and only then queues what follows. */
static const double HELPER_ROUND_TRIPS = 4;

static void add_helpers(const json_t *report, struct costs *costs) {
    const json_t *ceilings = query(report, "helper_ceilings"), *cards = query(report, "cards");
    /* They are given nothing while the first card holds every expert. */
    if (query_number(report, "plan.vram_slots") >= query_paged_experts(report)) return;
    for (size_t i = 0; i < json_array_size(ceilings); i++) {
        if (json_is_true(query(json_array_get(cards, i + 1), "dropped"))) continue;
        costs->helpers++;
        costs->helper_copy_rate += query_number(json_array_get(ceilings, i), "copy_bytes_per_s");
    }
}

bool costs_from_report(const json_t *report, struct costs *costs) {
    const json_t *model = query(report, "model"), *ceilings = query(report, "ceilings");
    const char *cpu_experts = query_text(report, "settings.cpu_experts");
    double all_experts = query_total_experts(model);
    *costs = (struct costs){
        .layers = query_number(model, "layers"),
        .experts = ratio(all_experts, query_number(model, "layers")),
        .top_k = query_number(model, "top_k"),
        .expert_bytes = ratio(query_number(model, "expert_bytes"), all_experts),
        .expert_parameters = ratio(query_number(model, "expert_parameters"), all_experts),
        .dense_bytes = query_number(model, "dense_bytes"),
        .dense_parameters = query_number(model, "dense_parameters"),
        .operations = query_number(model, "operations"),
        .is_gpu = report_is_of_gpu(report),
        .bus_takes_misses = strcmp(cpu_experts, "on") != 0,
        .cpu_takes_misses = strcmp(cpu_experts, "off") != 0,
        .vram_rate = query_number(ceilings, "vram_bytes_per_s"),
        .copy_rate = query_number(ceilings, "copy_bytes_per_s"),
        .ram_rate = query_number(ceilings, "ram_bytes_per_s"),
        .cpu_rate = query_number(ceilings, "cpu_expert_bytes_per_s"),
        .read_rate = query_number(ceilings, "read_bytes_per_s"),
        .launch_seconds = query_number(ceilings, "launch_s"),
        .round_trip_seconds = query_number(ceilings, "round_trip_s"),
    };
    add_helpers(report, costs);
    if (costs->cpu_rate == 0) costs->cpu_rate = costs->ram_rate;
    /* A disk's ceiling is a short sample, which the run itself may have beaten. */
    costs->read_rate = fmax(costs->read_rate, query_number(report, "read.bytes_per_s"));
    return costs->expert_bytes > 0 && costs->top_k <= MOST_TOP_K && costs->vram_rate > 0 &&
           costs->copy_rate > 0 && costs->cpu_rate > 0;
}

/* ---- Misses ---- */

struct misses misses_from_report(const json_t *report) {
    const json_t *decode = query(report, "decode");
    return (struct misses){query_share(decode, "ram_hits") / 100,
                           query_share(decode, "disk_reads") / 100};
}

static double typical_miss(const struct costs *costs, double slots) {
    double cached = fmin(slots / (costs->layers * costs->experts), 1);
    return (1 - cached) / (1 + cached * costs->experts / (HALVING_TOKENS * costs->top_k));
}

struct misses misses_typical(const struct costs *costs, double vram_slots, double ram_slots) {
    double disk = typical_miss(costs, vram_slots + ram_slots);
    double ram = typical_miss(costs, vram_slots) - disk;
    if (costs->is_gpu && costs->cpu_takes_misses) ram = fmin(ram * MISSED_AGAIN, 1 - disk);
    return (struct misses){ram, disk};
}

/* ---- Time ---- */

static double token_expert_bytes(const struct costs *costs) {
    return costs->layers * costs->top_k * costs->expert_bytes;
}

/* Without a card, an expert in RAM is as near as one in working memory. */
static bool misses_are_free(const struct costs *costs) {
    return !costs->is_gpu && costs->cpu_takes_misses;
}

static double all_links_rate(const struct costs *costs) {
    return costs->copy_rate + costs->helper_copy_rate;
}

struct token_time cost_at_limit(const struct costs *costs, struct misses misses) {
    double bytes = token_expert_bytes(costs);
    double miss_rate =
        costs->bus_takes_misses * all_links_rate(costs) + costs->cpu_takes_misses * costs->cpu_rate;
    return (struct token_time){
        .device = (costs->dense_bytes + bytes) / costs->vram_rate,
        .ram = misses_are_free(costs) ? 0 : (misses.ram + misses.disk) * bytes / miss_rate,
        .disk = ratio(misses.disk * bytes, costs->read_rate)};
}

static double device_seconds(const struct costs *costs, bool is_paged) {
    double bytes = costs->dense_bytes + token_expert_bytes(costs);
    double streaming = bytes / (VRAM_EFFICIENCY * costs->vram_rate);
    double launches = costs->operations * LAUNCHES_PER_OPERATION;
    double round_trips = launches * ROUND_TRIPS_PER_LAUNCH +
                         is_paged * costs->layers * (costs->helpers ? HELPER_ROUND_TRIPS : 1);
    if (costs->is_gpu)
        return fmax(streaming + round_trips * costs->round_trip_seconds,
                    launches * costs->launch_seconds);
    /* A CPU is often bound by unpacking weights sooner than by reading them. */
    double experts =
        costs->layers * costs->top_k + ratio(costs->dense_parameters, costs->expert_parameters);
    return fmax(streaming, experts * costs->expert_bytes / costs->cpu_rate);
}

/* A layer's misses go whole to the CPU or to a card's link, whichever way ends the layer soonest.
 * All draw on the same RAM. */
static double whole_seconds(const struct costs *costs, int misses) {
    if (misses_are_free(costs)) return 0;
    double soonest = INFINITY, links = 1 + costs->helpers,
           link_rate = all_links_rate(costs) / links;
    for (int on_cpu = costs->bus_takes_misses ? 0 : misses;
         on_cpu <= (costs->cpu_takes_misses ? misses : 0); on_cpu++)
        soonest = fmin(soonest,
                       fmax(on_cpu / costs->cpu_rate, ceil((misses - on_cpu) / links) / link_rate));
    double ram_rate = fmax(costs->ram_rate, fmax(costs->cpu_rate, costs->copy_rate));
    return costs->expert_bytes * fmax(soonest, misses / ram_rate);
}

/* The same for misses that are in RAM from the start. One is split, so that all finish together. */
static double shared_seconds(const struct costs *costs, int misses) {
    double whole = whole_seconds(costs, misses);
    if (!misses || !costs->is_gpu || !costs->bus_takes_misses || !costs->cpu_takes_misses)
        return whole;
    double together =
        fmin(SHARING_EFFICIENCY * (costs->cpu_rate + all_links_rate(costs)), costs->ram_rate);
    double split = costs->expert_bytes * fmax(misses / together, DOWN_SHARE / costs->copy_rate);
    double alone = costs->expert_bytes * misses / fmax(costs->cpu_rate, all_links_rate(costs));
    return fmin(split + costs->round_trip_seconds, fmax(whole, alone));
}

static double binomial(int trials, int successes, double chance) {
    double ways = 1;
    for (int i = 0; i < successes; i++) ways = ways * (trials - i) / (i + 1);
    return ways * pow(chance, successes) * pow(1 - chance, trials - successes);
}

struct token_time cost_estimate(const struct costs *costs, struct misses misses) {
    struct token_time time = {.device = device_seconds(costs, misses.ram + misses.disk > 0)};
    int top_k = (int)costs->top_k;
    double read = ratio(costs->expert_bytes, READ_EFFICIENCY * costs->read_rate);
    double disk_chance = fmin(misses.disk, 1);
    double ram_chance = fmin(ratio(misses.ram, 1 - disk_chance), 1);
    for (int on_disk = 0; on_disk <= top_k; on_disk++)
        for (int in_ram = 0; on_disk + in_ram <= top_k; in_ram++) {
            double layers = costs->layers * binomial(top_k, on_disk, disk_chance) *
                            binomial(top_k - on_disk, in_ram, ram_chance);
            /* Misses in RAM are served during the reads, and the last read after its end. */
            double ram = shared_seconds(costs, in_ram);
            time.ram += layers * (ram + (on_disk ? whole_seconds(costs, 1) : 0));
            time.disk += layers * fmax(on_disk * read - ram, 0);
        }
    return time;
}

double cost_prefill_at_limit(const struct costs *costs, double chunks, double copied, double read) {
    double bus = copied * costs->expert_bytes / costs->copy_rate;
    double disk = ratio(read * costs->expert_bytes, costs->read_rate);
    return fmax(chunks * costs->dense_bytes / costs->vram_rate, fmax(bus, disk));
}
