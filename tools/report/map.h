/* A report's map of residency and heat, and the colours that every picture of it shares. */
#pragma once

#include "ds4pager/pager.h"

#include <jansson.h>
#include <stdio.h>

/* PRUNED is the `tier` of the cells past a layer's last expert. */
enum { MAP_TIERS = DS4P_TIER_DISK + 1, PRUNED = MAP_TIERS };

/* Never used; far below the average expert; about the average; above it; far above. */
enum { HEAT_LEVELS = 5, FIRST_HOT_LEVEL = 3 };

struct map_cell {
    uint8_t tier, level;
};

struct map {
    size_t layers, experts;
    struct map_cell *cells; /* [layers][experts] */
    bool by_id;             /* else each layer's most used come first */
};

/* False if the report has none, or memory ran out. Otherwise free `cells`. */
bool map_read(const json_t *report, bool by_id, struct map *map);

/* An index into the 256 colours of a terminal. */
int map_colour(ds4p_tier tier, int level);
const char *map_tier_name(const json_t *report, ds4p_tier tier);

/* How a page is drawn. */
struct view {
    int columns;
    int rows; /* 0 for as many as it takes */
    bool colour, by_id;
};

/* Layers and experts share rows and cells where there are too few. False if there is no map. */
bool map_print(const json_t *report, struct view view, FILE *out);
