/* The parts of a page of counters, each 80 columns wide. One that the report lacks prints nothing.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* A part of a decoded token's time. */
struct time_cause {
    const char *key, *title;
    int colour; /* as in map_colour() */
};

enum { TIME_CAUSES = 5 };
struct time_cause time_cause(const json_t *report, int index);

void print_process(const json_t *report, FILE *out);
void print_speed(const json_t *report, FILE *out);
void print_time(const json_t *report, bool colour, FILE *out);
void print_tiers(const json_t *report, FILE *out);
void print_traffic(const json_t *report, FILE *out);
void print_memory(const json_t *report, FILE *out);
