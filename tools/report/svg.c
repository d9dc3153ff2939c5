/* A run as a picture: the time of a token, the map, each layer's hits, and the verdict. */
#include "tools/io/safe_text.h"
#include "tools/report/query.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"
#include "tools/report/sections.h"
#include "tools/report/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    WIDTH = 1000,
    MARGIN = 32,
    LINE = 22,
    TITLE_BYTES = 72,
    TIME_TOP = 96,
    MAP_TOP = 196,
    MAP_LEFT = MARGIN + 28,
    MAP_WIDTH = 768,
    HITS_LEFT = MAP_LEFT + MAP_WIDTH + 20,
    HITS_WIDTH = WIDTH - MARGIN - HITS_LEFT,
};

/* ---- Shapes and text ---- */

/* One of a terminal's 256 colours, from its cube or its greys. */
static struct label rgb(int colour) {
    static const int steps[] = {0, 95, 135, 175, 215, 255};
    int cube = colour - 16, grey = 8 + 10 * (colour - 232);
    if (colour >= 232) return make_label("#%02x%02x%02x", grey, grey, grey);
    return make_label("#%02x%02x%02x", steps[cube / 36], steps[cube / 6 % 6], steps[cube % 6]);
}

static void draw_box(double x, double y, double width, double height, int colour, FILE *out) {
    fprintf(out, "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s'/>\n", x, y, width,
            height, rgb(colour).text);
}

/* XML forbids U+FFFE and U+FFFF as it does control characters. */
static void print_escaped(const char *text, FILE *out) {
    struct safe_text safe = {.hide_controls = true};
    for (; *text; text++) {
        bool forbidden = !strncmp(text, "\xef\xbf\xbe", 3) || !strncmp(text, "\xef\xbf\xbf", 3);
        const char *instead = forbidden      ? "?"
                              : *text == '<' ? "&lt;"
                              : *text == '>' ? "&gt;"
                              : *text == '&' ? "&amp;"
                                             : NULL;
        safe_text_add(&safe, instead ? instead : text, instead ? strlen(instead) : 1, out);
        if (forbidden) text += 2;
    }
    safe_text_finish(&safe, out);
}

static void draw_text(double x, double y, const char *style, const char *text, FILE *out) {
    fprintf(out, "<text x='%.1f' y='%.1f' class='%s'>", x, y, style);
    print_escaped(text, out);
    fputs("</text>\n", out);
}

/* ---- The parts ---- */

static void draw_heading(const json_t *report, FILE *out) {
    const char *name = query_text(report, "model.name");
    struct label title = strlen(name) > TITLE_BYTES ? make_label("%.*s...", TITLE_BYTES, name)
                                                    : make_label("%s", name);
    draw_text(MARGIN, 44, "title", *name ? title.text : "Experts by tier", out);
    const json_t *decode = query(report, "decode");
    char line[512];
    snprintf(line, sizeof line, "%.99s%sdecode: %s; %s", query_text(report, "device.name"),
             query(report, "device.name") ? "; " : "", render_phase(decode).text,
             render_sources(report, decode).text);
    draw_text(MARGIN, 68, "dim", line, out);
}

static void draw_time(const json_t *report, FILE *out) {
    double whole = query_number(report, "decode.seconds"), x = MARGIN, width = WIDTH - 2 * MARGIN;
    for (int i = 0; whole > 0 && i < TIME_CAUSES; i++) {
        struct time_cause cause = time_cause(report, i);
        double seconds = fmin(query_number(query(report, "decode.time_s"), cause.key), whole);
        double key_x = MARGIN + i * width / TIME_CAUSES;
        draw_box(x, TIME_TOP, width * (seconds / whole), 20, cause.colour, out);
        x += width * (seconds / whole);
        draw_box(key_x, TIME_TOP + 33, 10, 10, cause.colour, out);
        struct label each =
            format_milliseconds(ratio(seconds, query_number(report, "decode.tokens")));
        draw_text(key_x + 16, TIME_TOP + 43, "", make_label("%s %s", cause.title, each.text).text,
                  out);
    }
}

/* A path for each colour, with a stroke for each run of cells, keeps the file small. */
static void draw_cells(const struct map *map, double row_height, FILE *out) {
    fprintf(out,
            "<g transform='translate(%d %.2f) scale(%g %g)' stroke-width='0.88' "
            "shape-rendering='crispEdges'>\n",
            MAP_LEFT, MAP_TOP + row_height * 0.44, MAP_WIDTH / (double)map->experts, row_height);
    for (int shade = 0; shade < MAP_TIERS * HEAT_LEVELS; shade++) {
        int tier = shade / HEAT_LEVELS, level = shade % HEAT_LEVELS;
        fprintf(out, "<path stroke='%s' d='M0 0", rgb(map_colour(tier, level)).text);
        for (size_t layer = 0; layer < map->layers; layer++) {
            const struct map_cell *row = map->cells + layer * map->experts;
            for (size_t first = 0, end; first < map->experts; first = end + 1) {
                for (end = first; end < map->experts; end++)
                    if (row[end].tier != tier || row[end].level != level) break;
                if (end > first) fprintf(out, "M%zu %zuh%zu", first, layer, end - first);
            }
        }
        fputs("'/>\n", out);
    }
    fputs("</g>\n", out);
}

static void draw_hits(const json_t *counters, double y, double height, FILE *out) {
    static const char *const keys[MAP_TIERS] = {"vram_hits", "ram_hits", "disk_reads"};
    double x = HITS_LEFT;
    for (int tier = 0; tier < MAP_TIERS; tier++) {
        double width = HITS_WIDTH * fmin(query_share(counters, keys[tier]) / 100, 1);
        if (width > 0) draw_box(x, y, width, height, map_colour(tier, FIRST_HOT_LEVEL), out);
        x += width;
    }
}

static void draw_legend(const json_t *report, double y, FILE *out) {
    for (int tier = 0; tier < MAP_TIERS; tier++) {
        double x = MAP_LEFT + 150 * tier;
        for (int i = 0; i < HEAT_LEVELS; i++)
            draw_box(x + 14 * i, y - 11, 13, 13, map_colour(tier, HEAT_LEVELS - 1 - i), out);
        draw_text(x + 14 * HEAT_LEVELS + 6, y, "", map_tier_name(report, tier), out);
    }
    draw_text(MAP_LEFT + 150 * MAP_TIERS, y, "dim", "each from the most used to the unused", out);
}

static void draw_map(const json_t *report, const struct map *map, double row_height, FILE *out) {
    struct label title =
        make_label("Each layer's %zu expert%s, %s", map->experts, plural(map->experts),
                   map->by_id ? "by id" : "the most used first");
    draw_text(MAP_LEFT, MAP_TOP - 10, "dim", title.text, out);
    draw_text(HITS_LEFT, MAP_TOP - 10, "dim", "Uses served", out);
    draw_cells(map, row_height, out);
    for (size_t layer = 0; layer < map->layers; layer++) {
        double y = MAP_TOP + row_height * (double)layer;
        if (row_height >= 14 || layer % 5 == 0)
            draw_text(MAP_LEFT - 8, y + row_height / 2 + 3, "axis", make_label("%zu", layer).text,
                      out);
        draw_hits(json_array_get(query(report, "layers"), layer), y, row_height * 0.88, out);
    }
    draw_legend(report, MAP_TOP + row_height * (double)map->layers + 26, out);
}

void render_svg(const json_t *report, bool by_id, FILE *out) {
    struct map map;
    bool has_map = map_read(report, by_id, &map);
    double row_height = has_map ? fmax(fmin(floor(440.0 / (double)map.layers), 24), 4) : 0;
    double y = MAP_TOP + (has_map ? row_height * (double)map.layers + 68 : 0);
    struct advice advice = verdict_advice(report);
    double height = y + LINE * (double)advice.count + MARGIN;
    fprintf(
        out,
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%.0f' viewBox='0 0 %d %.0f' "
        "font-family='system-ui, Helvetica, Arial, sans-serif' font-size='13' fill='#e6e8eb'>\n"
        "<style>.title{font-size:20px;font-weight:600}.dim{fill:#9aa3ad}"
        ".axis{fill:#9aa3ad;font-size:11px;text-anchor:end}</style>\n"
        "<rect width='100%%' height='100%%' rx='8' fill='#14171c'/>\n",
        WIDTH, height, WIDTH, height);
    draw_heading(report, out);
    draw_time(report, out);
    if (has_map) draw_map(report, &map, row_height, out);
    draw_text(MARGIN, y, "", verdict_cause(report).text, out);
    for (size_t i = 0; i < advice.count; i++)
        draw_text(MARGIN, y += LINE, "dim", advice.lines[i].text, out);
    fputs("</svg>\n", out);
    free(map.cells);
}
