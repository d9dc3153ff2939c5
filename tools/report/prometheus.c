#include "tools/report/query.h"
#include "tools/report/render.h"

#include <string.h>

enum { MOST_SAMPLES = 6 };

/* One that ends in _total is a counter, and any other a gauge. */
struct metric {
    const char *name, *help;
    struct sample {
        const char *labels, *path;
    } samples[MOST_SAMPLES];
};

#define BY_PHASE(key)                                                                              \
    {                                                                                              \
        {"phase=\"decode\"", "decode." key}, {                                                     \
            "phase=\"prefill\"", "prefill." key                                                    \
        }                                                                                          \
    }
#define BY_TIER(key)                                                                               \
    {                                                                                              \
        {"tier=\"vram\"", "tiers.vram." key}, {                                                    \
            "tier=\"ram\"", "tiers.ram." key                                                       \
        }                                                                                          \
    }
#define USES(phase, tier, key) {"phase=\"" phase "\",tier=\"" tier "\"", phase "." key}
#define NAMED(label, object, key) {label "=\"" key "\"", object "." key}

// clang-format off
static const struct metric metrics[] = {
    {"tokens_total", "Tokens evaluated.", BY_PHASE("tokens")},
    {"evaluation_seconds_total", "Time spent evaluating them.", BY_PHASE("seconds")},
    {"decode_seconds_total", "Decode's time, by what it was waiting for.",
     {NAMED("cause", "decode.time_s", "device"), NAMED("cause", "decode.time_s", "copies"),
      NAMED("cause", "decode.time_s", "disk"), NAMED("cause", "decode.time_s", "cpu_experts"),
      NAMED("cause", "decode.time_s", "other")}},
    {"token_latency_seconds", "Percentiles of a decoded token's time, since loading.",
     {{"percentile=\"50\"", "decode.latency_s.p50"}, {"percentile=\"90\"", "decode.latency_s.p90"},
      {"percentile=\"99\"", "decode.latency_s.p99"}, {"percentile=\"100\"", "decode.latency_s.max"}}},
    {"expert_uses_total", "Uses of experts, by the tier that held them.",
     {USES("decode", "vram", "vram_hits"), USES("decode", "ram", "ram_hits"),
      USES("decode", "disk", "disk_reads"), USES("prefill", "vram", "vram_hits"),
      USES("prefill", "ram", "ram_hits"), USES("prefill", "disk", "disk_reads")}},
    {"cpu_experts_total", "Misses that the CPU computed.", BY_PHASE("cpu_experts")},
    {"split_experts_total", "Misses that the CPU and the card shared by rows.", BY_PHASE("split_experts")},
    {"launches_total", "Kernels launched on the main device.", BY_PHASE("launches")},
    {"table_rows_total", "Rows read from an n-gram table.", BY_PHASE("table.rows")},
    {"table_wait_seconds_total", "Time spent waiting for rows of an n-gram table.", BY_PHASE("table.wait_s")},
    {"drafts_total", "Tokens tried ahead, and those of them that were kept.",
     {NAMED("outcome", "draft", "proposed"), NAMED("outcome", "draft", "kept")}},
    {"prefetches_total", "Experts fetched ahead, by how that turned out.",
     {NAMED("outcome", "prefetches", "useful"), NAMED("outcome", "prefetches", "late"),
      NAMED("outcome", "prefetches", "wasted")}},
    {"transferred_bytes_total", "Bytes of experts moved.",
     {{"link=\"copy\"", "bytes_copied"}, {"link=\"read\"", "bytes_read"},
      {"link=\"write_back\"", "bytes_written_back"}}},
    {"link_bytes_per_second", "The rate of a link while it is busy.",
     {{"link=\"copy\"", "copy.bytes_per_s"}, {"link=\"read\"", "read.bytes_per_s"},
      {"link=\"cpu_expert\"", "cpu.bytes_per_s"}}},
    {"ceiling_bytes_per_second", "The rate measured before loading.",
     {{"link=\"vram\"", "ceilings.vram_bytes_per_s"}, {"link=\"copy\"", "ceilings.copy_bytes_per_s"},
      {"link=\"ram\"", "ceilings.ram_bytes_per_s"}, {"link=\"read\"", "ceilings.read_bytes_per_s"},
      {"link=\"cpu_expert\"", "ceilings.cpu_expert_bytes_per_s"}}},
    {"tier_bytes", "The size of a tier.", BY_TIER("bytes")},
    {"tier_slots", "The experts that a tier has room for.", BY_TIER("slots")},
    {"tier_used_slots", "The experts that a tier holds.", BY_TIER("used_slots")},
    {"pinned_bytes", "Host memory that is pinned for experts.", {{"", "tiers.ram.pinned_bytes"}}},
    {"device_peak_bytes", "The most that was allocated on the device.", {{"", "device.peak_bytes"}}},
    {"heap_bytes", "The program's heap.",
     {{"state=\"allocated\"", "heap.allocated_bytes"}, {"state=\"resident\"", "heap.resident_bytes"}}},
    {"reused_tokens_total", "Prompt tokens that did not have to be evaluated.",
     {{"", "prompt_cache.reused_tokens"}}},
    {"load_seconds", "The time taken to load all but the experts.", {{"", "load_s"}}},
};

/* Their paths are within each of `cards`. */
static const struct card_metric {
    const char *name, *help, *path;
} card_metrics[] = {
    {"card_slots", "The experts that a card has room for; 0 once it is dropped.", "slots"},
    {"card_used_slots", "The experts that a card holds.", "used_slots"},
    {"card_hits_total", "Decode's uses that were found on a card.", "decode.hits"},
    {"card_misses_total", "Decode's misses that a card computed.", "decode.misses"},
    {"card_copied_bytes_total", "Bytes of experts copied to a card.", "copy.bytes"},
};
// clang-format on

void render_prometheus_header(const char *name, const char *help, FILE *out) {
    const char *suffix = strrchr(name, '_');
    fprintf(out, "# HELP ds4pager_%s %s\n# TYPE ds4pager_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

static void print_metric(const json_t *report, const struct metric *metric, FILE *out) {
    bool has_header = false;
    for (int i = 0; i < MOST_SAMPLES && metric->samples[i].path; i++) {
        const char *labels = metric->samples[i].labels;
        const json_t *value = query(report, metric->samples[i].path);
        if (!json_is_number(value)) continue;
        if (!has_header) render_prometheus_header(metric->name, metric->help, out);
        has_header = true;
        fprintf(out, "ds4pager_%s%s%s%s %.16g\n", metric->name, *labels ? "{" : "", labels,
                *labels ? "}" : "", json_number_value(value));
    }
}

/* The format has no escape for a control character, so a space stands for one. */
static void print_label(const char *before, const char *name, const char *text, FILE *out) {
    fprintf(out, "%s%s=\"", before, name);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool is_c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        if (*c == '"' || *c == '\\') fputc('\\', out);
        fputc(*c < ' ' || *c == 0x7f || is_c1 ? ' ' : *c, out);
        c += is_c1;
    }
    fputc('"', out);
}

static void print_card_metric(const json_t *cards, const struct card_metric *metric, FILE *out) {
    if (json_array_size(cards) > 0) render_prometheus_header(metric->name, metric->help, out);
    for (size_t i = 0; i < json_array_size(cards); i++) {
        const json_t *card = json_array_get(cards, i);
        fprintf(out, "ds4pager_%s{card=\"%zu\"", metric->name, i + 1);
        print_label(",", "device", query_text(card, "id"), out);
        fprintf(out, "} %.16g\n", query_number(card, metric->path));
    }
}

void render_prometheus(const json_t *report, FILE *out) {
    render_prometheus_header("info", "What is running.", out);
    print_label("ds4pager_info{", "model", query_text(report, "model.name"), out);
    print_label(",", "device", query_text(report, "settings.device"), out);
    print_label(",", "policy", query_text(report, "settings.policy"), out);
    fputs("} 1\n", out);
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++)
        print_metric(report, &metrics[i], out);
    for (size_t i = 0; i < sizeof card_metrics / sizeof *card_metrics; i++)
        print_card_metric(query(report, "cards"), &card_metrics[i], out);
    render_prometheus_header("fallbacks", "Slower ways that are in force.", out);
    fprintf(out, "ds4pager_fallbacks %zu\n", json_array_size(query(report, "fallbacks")));
    render_prometheus_header("running", "Whether these figures are of a process that still runs.",
                             out);
    fprintf(out, "ds4pager_running %d\n",
            !query(report, "run.ended") && !json_is_false(query(report, "live.running")));
}
