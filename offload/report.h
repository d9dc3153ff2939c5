/* The pager's counters as a JSON tree, which an engine adds its own to. */
#pragma once

#include "offload/cache/dealing.h"

#include <jansson.h>

enum { REPORT_SCHEMA = 1 };

/* Drops the array if the item is missing. */
json_t *report_append(json_t *array, json_t *item);

/* Uses, from their counts by ds4p_tier. */
json_t *report_uses(const uint64_t *found);
json_t *report_card_tally(const struct card_tally *tally);

/* A new reference, or NULL if memory ran out. It needs the lock of the pager's `live`. */
json_t *report_make(ds4p_pager *pager);

/* `engine_report` gives a new reference to merge into every report, from any thread. */
void report_add_engine(ds4p_pager *pager, json_t *(*engine_report)(void *engine), void *engine);

/* A message may quote a path that is not UTF-8, which JSON cannot hold. */
json_t *report_text(const char *message);

/* Prints a report for the caller of a public function to free, and drops the reference. A NULL
 * report is a lack of memory. */
ds4p_status report_print(json_t *report, char **json, ds4p_error *error);
