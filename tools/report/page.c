#include "tools/report/render.h"

#include "tools/report/query.h"
#include "tools/report/rows.h"
#include "tools/report/sections.h"
#include "tools/report/verdict.h"

enum { BAR_CELLS = 40 };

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

/* For a report that has no map. */
static void print_layers(const json_t *report, FILE *out) {
    const json_t *layers = query(report, "layers");
    if (query_count(report, "decode.uses") == 0 || json_array_size(layers) == 0) return;
    fprintf(out, "Layer %7s %7s %7s  Uses in decode: # %s, + RAM, . disk\n",
            first_tier(report)->title, "RAM", "Disk", first_tier(report)->name);
    for (size_t i = 0; i < json_array_size(layers); i++)
        print_layer(i, json_array_get(layers, i), out);
}

void render_page(const json_t *report, struct view view, FILE *out) {
    print_process(report, out);
    print_model(report, out);
    print_device(report, out);
    print_settings(report, out);
    print_fallbacks(report, out);
    fputc('\n', out);
    /* A run that was stopped before it had loaded may not even know its device. */
    if (query(report, "run") && !query(report, "model") && query_count(report, "decode.uses") == 0)
        return;
    print_tiers(report, out);
    fputc('\n', out);
    print_traffic(report, out);
    print_memory(report, out);
    fputc('\n', out);
    if (!map_print(report, view, out)) print_layers(report, out);
    fputc('\n', out);
    print_speed(report, out);
    print_time(report, view.colour, out);
    if (query(report, "verdict")) fputc('\n', out);
    verdict_print(report, out);
}

void render_brief(const json_t *report, FILE *out) {
    print_speed(report, out);
    if (query_count(report, "decode.uses") > 0)
        print_row(out, "Experts", "%s", render_sources(report, query(report, "decode")).text);
}
