#include "tools/report/render.h"

#include "tools/io/console.h"
#include "tools/report/query.h"

struct label render_phase(const json_t *phase) {
    uint64_t tokens = query_count(phase, "tokens");
    double rate = query_number(phase, "tokens_per_s");
    if (tokens == 0) return make_label("no tokens");
    return make_label("%s token%s in %s, %s tokens/s", format_count(tokens).text, plural(tokens),
                      format_duration(ratio(tokens, rate)).text, format_rate(rate).text);
}

struct label render_sources(const json_t *report, const json_t *phase) {
    return make_label("%.1f%% from %s, %.1f%% from RAM, %.1f%% from disk",
                      query_share(phase, "vram_hits"), first_tier(report)->name,
                      query_share(phase, "ram_hits"), query_share(phase, "disk_reads"));
}

void render_summary(const json_t *report) {
    const json_t *prefill = query(report, "prefill"), *decode = query(report, "decode");
    if (query(report, "live_error"))
        console_complain("warning: %s", query_text(report, "live_error"));
    if (query_count(prefill, "tokens") == 0) return;
    console_note("\nLoad     %s", format_duration(query_number(report, "load_s")).text);
    console_note("Prefill  %s", render_phase(prefill).text);
    if (query_count(decode, "tokens") > 0) {
        console_note("Decode   %s", render_phase(decode).text);
        console_note("Experts  %s", render_sources(report, decode).text);
    }
    if (query_number(report, "run.sampling.temperature") > 0 &&
        query_count(report, "run.generated_tokens") > 0)
        console_note("Sampling --temp %g --top-k %g --top-p %g --min-p %g --seed %llu",
                     query_number(report, "run.sampling.temperature"),
                     query_number(report, "run.sampling.top_k"),
                     query_number(report, "run.sampling.top_p"),
                     query_number(report, "run.sampling.min_p"),
                     (unsigned long long)query_count(report, "run.sampling.seed"));
    const json_t *penalties = query(report, "run.sampling.penalties");
    if (penalties && query_count(report, "run.generated_tokens") > 0)
        console_note("Penalty  --repeat-penalty %g --presence-penalty %g --frequency-penalty %g "
                     "--repeat-last-n %.0f",
                     json_number_value(query(penalties, "repeat")),
                     json_number_value(query(penalties, "presence")),
                     json_number_value(query(penalties, "frequency")),
                     json_number_value(query(penalties, "last_n")));
}
