#include "tools/report/render.h"

#include "tools/report/query.h"
#include "tools/report/rows.h"

#include <string.h>

enum { BAR_CELLS = 40 };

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

static void print_subject(const json_t *report, FILE *out) {
    const json_t *run = query(report, "run");
    if (run)
        print_row(out, "Command", "%s, %s, %s", query_text(run, "command"),
                  query_text(run, "ended"), stop_in_words(query_text(run, "stop")));
    print_model(report, out);
    print_device(report, out);
    print_settings(report, out);
}

/* ---- How fast ---- */

static void print_speed(const json_t *report, FILE *out) {
    fputc('\n', out);
    if (query(report, "load_s")) print_row(out, "Load", "%s", duration_at(report, "load_s").text);
    print_row(out, "Prefill", "%s", render_phase(query(report, "prefill")).text);
    print_row(out, "Decode", "%s", render_phase(query(report, "decode")).text);
    if (query_number(report, "first_token_s") > 0)
        print_row(out, "Latency", "%s to the first token",
                  duration_at(report, "first_token_s").text);
    if (query(report, "run.perplexity"))
        print_row(out, "Perplexity", "%.4f +/- %.5f",
                  query_number(report, "run.perplexity.estimate"),
                  query_number(report, "run.perplexity.error"));
}

/* ---- Where the experts were ---- */

static void print_tier(const json_t *report, const char *title, const json_t *tier,
                       const char *counter, FILE *out) {
    fprintf(out, "%-6s %11s %9s %9s", title, tier ? size_at(tier, "bytes").text : "",
            tier ? count_at(tier, "slots").text : "",
            tier ? count_at(tier, "used_slots").text : "");
    static const char *const phases[] = {"decode", "prefill"};
    for (size_t i = 0; i < 2; i++) {
        const json_t *phase = query(report, phases[i]);
        fprintf(out, " %12s %6.1f%%", count_at(phase, counter).text, query_share(phase, counter));
    }
    fputc('\n', out);
}

static void print_traffic(const char *title, double bytes, const json_t *link, FILE *out) {
    if (query_number(link, "busy_s") > 0)
        print_row(out, title, "%s; busy for %s, at %s/s", format_size(bytes).text,
                  duration_at(link, "busy_s").text, size_at(link, "bytes_per_s").text);
    else
        print_row(out, title, "%s", format_size(bytes).text);
}

static void print_tiers(const json_t *report, FILE *out) {
    fprintf(out, "\n%-6s %11s %9s %9s %20s %20s\n", "Tier", "Size", "Slots", "In use",
            "Uses in decode", "Uses in prefill");
    print_tier(report, "VRAM", query(report, "tiers.vram"), "vram_hits", out);
    print_tier(report, "RAM", query(report, "tiers.ram"), "ram_hits", out);
    print_tier(report, "Disk", NULL, "disk_reads", out);
    fputc('\n', out);
    print_traffic("To VRAM", query_number(report, "bytes_copied"), query(report, "copy"), out);
    print_traffic("From disk", query_number(report, "bytes_read"), query(report, "read"), out);
    if (query_count(report, "bytes_written_back") > 0)
        print_traffic("From VRAM", query_number(report, "bytes_written_back"), NULL, out);
}

static void print_memory(const json_t *report, FILE *out) {
    if (query(report, "plan"))
        print_row(out, "Peak VRAM", "%s; the plan was %s, of a budget of %s",
                  size_at(report, "device.peak_bytes").text,
                  size_at(report, "plan.vram_bytes").text,
                  size_at(report, "plan.vram_budget").text);
    if (query(report, "heap.allocated_bytes"))
        print_row(out, "Heap", "%s allocated, %s resident (%s)",
                  size_at(report, "heap.allocated_bytes").text,
                  size_at(report, "heap.resident_bytes").text,
                  query_text(report, "heap.allocator"));
}

static void print_layer(size_t index, const json_t *layer, FILE *out) {
    double vram = query_share(layer, "vram_hits"), ram = query_share(layer, "ram_hits");
    double disk = query_share(layer, "disk_reads");
    fprintf(out, "%5zu %6.1f%% %6.1f%% %6.1f%%  ", index, vram, ram, disk);
    for (int cell = 0; cell < BAR_CELLS && query_count(layer, "uses") > 0; cell++) {
        double middle = 100 * (cell + 0.5) / BAR_CELLS;
        fputc(middle < vram ? '#' : middle < vram + ram ? '+' : '.', out);
    }
    fputc('\n', out);
}

static void print_layers(const json_t *report, FILE *out) {
    const json_t *layers = query(report, "layers");
    if (query_count(report, "decode.uses") == 0 || json_array_size(layers) == 0) return;
    fprintf(out, "\nLayer %7s %7s %7s  Uses in decode: # VRAM, + RAM, . disk\n", "VRAM", "RAM",
            "Disk");
    for (size_t i = 0; i < json_array_size(layers); i++)
        print_layer(i, json_array_get(layers, i), out);
}

void render_page(const json_t *report, FILE *out) {
    print_subject(report, out);
    print_speed(report, out);
    print_tiers(report, out);
    print_memory(report, out);
    print_layers(report, out);
}
