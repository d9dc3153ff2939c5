/* Building the JSON reports that the libraries give. */
#pragma once

#include "ds4pager/pager.h"

#include <jansson.h>

enum { REPORT_SCHEMA = 1 };

/* Drops the array if the item is missing. */
json_t *report_append(json_t *array, json_t *item);

/* Takes both references, and yields NULL if either is. */
json_t *report_merge(json_t *report, json_t *more);

/* A message may quote a path that is not UTF-8, which JSON cannot hold. */
json_t *report_text(const char *message);

/* Prints a report for the caller of a public function to free, and drops the reference. A NULL
 * report is a lack of memory. */
ds4p_status report_print(json_t *report, char **json, ds4p_error *error);
