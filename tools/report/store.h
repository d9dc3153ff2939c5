/* Reports of counters (docs/stats.md): completing, saving and loading them. */
#pragma once

#include "tools/io/outcome.h"

#include <jansson.h>

/* The report of a run that evaluated nothing, on a `device` that is NULL if unknown. NULL if memory
 * ran out. */
json_t *report_empty(const char *device);

/* Adds what the libraries cannot know: `run`, with the version and the time, and the heap. */
void report_add_process(json_t *report, json_t *run);

void report_add_heap(json_t *report);

/* Saves it as the last run, and at `path` unless that is NULL. */
enum outcome report_save(const json_t *report, const char *path);

/* A NULL `path` is the last run. */
enum outcome report_load(const char *path, json_t **report);

/* As one line of JSON, on stdout. */
enum outcome report_show_json(const json_t *report);
