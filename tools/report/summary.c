#include "tools/report/render.h"

#include "tools/console.h"
#include "tools/report/query.h"
#include "tools/units.h"

static void note_speed(const char *title, const json_t *phase) {
    uint64_t tokens = query_count(phase, "tokens");
    if (tokens == 0) return;
    console_note("%-8s %s token%s in %s, %s tokens/s", title, format_count(tokens).text,
                 plural(tokens), format_duration(query_number(phase, "seconds")).text,
                 format_rate(query_number(phase, "tokens_per_s")).text);
}

void render_summary(const json_t *report) {
    if (query_count(report, "prefill.tokens") == 0) return;
    console_note("\nLoad     %s", format_duration(query_number(report, "run.load_s")).text);
    note_speed("Prefill", query(report, "prefill"));
    note_speed("Decode", query(report, "decode"));
    double uses = query_number(report, "decode.uses");
    if (uses > 0)
        console_note("Experts  %.1f%% from VRAM, %.1f%% from RAM, %.1f%% from disk",
                     100 * query_number(report, "decode.vram_hits") / uses,
                     100 * query_number(report, "decode.ram_hits") / uses,
                     100 * query_number(report, "decode.disk_reads") / uses);
    if (query_number(report, "run.sampling.temperature") > 0 &&
        query_count(report, "run.generated_tokens") > 0)
        console_note("Sampling --temp %g --top-k %g --top-p %g --min-p %g --seed %llu",
                     query_number(report, "run.sampling.temperature"),
                     query_number(report, "run.sampling.top_k"),
                     query_number(report, "run.sampling.top_p"),
                     query_number(report, "run.sampling.min_p"),
                     (unsigned long long)query_count(report, "run.sampling.seed"));
}
