/* What limits a run's decoding, and what more hardware would give. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* The bytes to forecast for. Zero is 8 GiB of VRAM, and 32 GiB of RAM. */
struct upgrades {
    double vram_bytes, ram_bytes;
};

/* Sets the report's `verdict`, if it has timed any decoding. */
void verdict_add(json_t *report, struct upgrades upgrades);

/* The `verdict` in words: one sentence on the largest cause, and a line for each forecast that
 * would help or was asked for. */
struct sentence {
    char text[240];
};
struct sentence verdict_cause(const json_t *report);

enum { MOST_FORECASTS = 3 };
struct advice {
    struct sentence lines[MOST_FORECASTS];
    size_t count;
};
struct advice verdict_advice(const json_t *report);

void verdict_print(const json_t *report, FILE *out);
