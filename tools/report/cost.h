/* The cost model: what a token should take, from a model's shape and a machine's ceilings. It
 * gives `plan` its estimate, `bench` its limit and `stats` its forecasts. docs/stats.md states it.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct costs {
    double layers, experts, top_k;          /* `experts` is a layer's, on average */
    double expert_bytes, expert_parameters; /* of one */
    double dense_bytes, dense_parameters, operations;

    bool is_gpu;
    bool bus_takes_misses, cpu_takes_misses;
    double vram_rate, copy_rate, ram_rate, cpu_rate, read_rate; /* bytes a second; 0 if unknown */
    double helpers, helper_copy_rate; /* of those in service; the rates added up */
    double launch_seconds, round_trip_seconds;
};

/* Shares of decode's uses. */
struct misses {
    double ram, disk;
};

/* Seconds a token. */
struct token_time {
    double device; /* what it would take with every expert in VRAM */
    double ram;    /* waiting for the bus and the CPU */
    double disk;   /* waiting beyond that for the disk */
};

static inline double token_seconds(struct token_time time) {
    return time.device + time.ram + time.disk;
}

/* From `model`, `device`, `ceilings` and `settings`. False if the report has too little. */
bool costs_from_report(const json_t *report, struct costs *costs);

/* As a report counted them. */
struct misses misses_from_report(const json_t *report);

/* What routing like that of recorded models would miss, with these slots. */
struct misses misses_typical(const struct costs *costs, double vram_slots, double ram_slots);

/* The limit on speed: every link at its ceiling, misses shared perfectly, and nothing else taking
 * any time. */
struct token_time cost_at_limit(const struct costs *costs, struct misses misses);

/* With the waits that a real layer has. */
struct token_time cost_estimate(const struct costs *costs, struct misses misses);

/* The seconds of the busiest link in a prefill that copies and reads so many experts. */
double cost_prefill_at_limit(const struct costs *costs, double chunks, double copied, double read);
