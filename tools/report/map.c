#include "tools/report/map.h"

#include "base/bounds.h"
#include "base/units.h"
#include "tools/report/query.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LABEL_COLUMNS = 6,
    SHARE_COLUMNS = 10,
    LEGEND_ROWS = 2,
    WIDEST_CELL = 4,
    MOST_CELLS = 1 << 22
};

/* ---- Reading ---- */

static int position_in(const char *marks, char mark, int otherwise) {
    const char *found = strchr(marks, mark);
    return found && mark ? (int)(found - marks) : otherwise;
}

static int level_of(int bits, int average_bits) {
    int above = bits - average_bits;
    return bits == 0 ? 0 : above < -1 ? 1 : above < 1 ? 2 : above < 3 ? 3 : 4;
}

static int most_used_first(const void *left, const void *right) {
    const struct map_cell *a = left, *b = right;
    return a->level != b->level ? b->level - a->level : a->tier - b->tier;
}

bool map_read(const json_t *report, bool by_id, struct map *map) {
    const json_t *tiers = query(report, "map.tiers"), *heat = query(report, "map.heat");
    *map = (struct map){.layers = json_array_size(tiers), .by_id = by_id};
    size_t all = 0;
    for (size_t layer = 0; layer < map->layers; layer++) {
        size_t own = json_string_length(json_array_get(tiers, layer));
        if (json_string_length(json_array_get(heat, layer)) != own) return false;
        map->experts = larger(map->experts, own);
        all += own;
    }
    size_t count = map->layers * map->experts;
    if (count == 0 || count > MOST_CELLS || !(map->cells = calloc(count, sizeof *map->cells)))
        return false;

    int average_bits = 1 + ilogb(fmax(query_number(report, "decode.uses") / (double)all, 1));
    for (size_t layer = 0; layer < map->layers; layer++) {
        const char *tier_marks = json_string_value(json_array_get(tiers, layer));
        const char *heat_marks = json_string_value(json_array_get(heat, layer));
        struct map_cell *row = map->cells + layer * map->experts;
        size_t own = json_string_length(json_array_get(tiers, layer));
        for (size_t id = own; id < map->experts; id++) row[id].tier = PRUNED;
        for (size_t id = 0; id < own; id++) {
            int bits = position_in("0123456789abcdefghijklmnopqrstuvwxyz", heat_marks[id], 0);
            row[id] = (struct map_cell){position_in("vrd", tier_marks[id], DS4P_TIER_DISK),
                                        level_of(bits, average_bits)};
        }
        if (!by_id) qsort(row, own, sizeof *row, most_used_first);
    }
    return true;
}

int map_colour(ds4p_tier tier, int level) {
    static const uint8_t colours[MAP_TIERS][HEAT_LEVELS] = {
        {22, 28, 35, 77, 156}, {17, 25, 32, 39, 117}, {236, 94, 130, 172, 214}};
    return colours[tier][level];
}

const char *map_tier_name(const json_t *report, ds4p_tier tier) {
    const char *const names[MAP_TIERS] = {first_tier(report)->title, "RAM", "Disk"};
    return names[tier];
}

/* ---- On a terminal ---- */

struct span {
    size_t first, end;
};

/* The index-th of `parts` equal parts, and never empty. */
static struct span part_of(size_t whole, size_t parts, size_t index) {
    size_t first = index * whole / parts, end = (index + 1) * whole / parts;
    return (struct span){first, end > first ? end : first + 1};
}

/* The tier that holds the most of them, and their mean heat. */
static struct map_cell blend(const struct map *map, struct span layers, struct span experts) {
    size_t counts[PRUNED + 1] = {0}, levels = 0, all = 0;
    for (size_t layer = layers.first; layer < layers.end; layer++)
        for (size_t i = experts.first; i < experts.end; i++, all++) {
            counts[map->cells[layer * map->experts + i].tier]++;
            levels += map->cells[layer * map->experts + i].level;
        }
    all -= counts[PRUNED];
    if (all == 0) return (struct map_cell){.tier = PRUNED};
    struct map_cell cell = {.level = (uint8_t)lround(ratio((double)levels, (double)all))};
    for (int tier = 1; tier < MAP_TIERS; tier++)
        if (counts[tier] > counts[cell.tier]) cell.tier = tier;
    return cell;
}

static void print_cell(struct map_cell cell, bool colour, FILE *out) {
    static const char marks[MAP_TIERS][2] = {{'=', '#'}, {'-', '+'}, {'.', '!'}};
    if (cell.tier == PRUNED)
        fputc(' ', out);
    else if (colour)
        fprintf(out, "\033[48;5;%dm \033[m", map_colour(cell.tier, cell.level));
    else
        fputc(marks[cell.tier][cell.level >= FIRST_HOT_LEVEL], out);
}

static void print_shares(const json_t *counters, struct span layers, FILE *out) {
    double uses = 0, vram = 0, disk = 0;
    for (size_t i = layers.first; i < layers.end; i++) {
        uses += query_number(json_array_get(counters, i), "uses");
        vram += query_number(json_array_get(counters, i), "vram_hits");
        disk += query_number(json_array_get(counters, i), "disk_reads");
    }
    if (uses > 0) fprintf(out, " %3.0f%% %3.0f%%", 100 * vram / uses, 100 * disk / uses);
    fputc('\n', out);
}

static void print_legend(const json_t *report, bool colour, FILE *out) {
    fprintf(out, "%*s", LABEL_COLUMNS, "");
    for (int tier = 0; tier < MAP_TIERS; tier++) {
        for (int level = HEAT_LEVELS - 1; level >= 0; level -= colour ? 1 : HEAT_LEVELS - 1)
            print_cell((struct map_cell){.tier = tier, .level = level}, colour, out);
        fprintf(out, " %s   ", map_tier_name(report, tier));
    }
    fputs(colour ? "from most used to unused\n" : "first mark: used more than average\n", out);
}

bool map_print(const json_t *report, struct view view, FILE *out) {
    struct map map;
    int room = view.columns - LABEL_COLUMNS - SHARE_COLUMNS;
    if (room < 1 || (view.rows && view.rows <= LEGEND_ROWS) || !map_read(report, view.by_id, &map))
        return false;
    size_t widest = room / map.experts < WIDEST_CELL ? room / map.experts : WIDEST_CELL;
    size_t cells = widest ? widest * map.experts : (size_t)room, rows = map.layers;
    if (view.rows && (size_t)view.rows - LEGEND_ROWS < rows) rows = view.rows - LEGEND_ROWS;

    struct label title = make_label("%zu expert%s, %s", map.experts, plural(map.experts),
                                    map.by_id ? "by id" : "the most used first");
    fprintf(out, "Layer %-*.*s %.4s Disk\n", (int)cells, (int)cells, title.text,
            first_tier(report)->title);
    for (size_t row = 0; row < rows; row++) {
        struct span layers = part_of(map.layers, rows, row);
        struct label label = layers.end - layers.first == 1
                                 ? make_label("%zu", layers.first)
                                 : make_label("%zu-%zu", layers.first, layers.end - 1);
        fprintf(out, "%*.*s ", LABEL_COLUMNS - 1, LABEL_COLUMNS - 1, label.text);
        for (size_t cell = 0; cell < cells; cell++)
            print_cell(blend(&map, layers, part_of(map.experts, cells, cell)), view.colour, out);
        print_shares(query(report, "layers"), layers, out);
    }
    print_legend(report, view.colour, out);
    free(map.cells);
    return true;
}
