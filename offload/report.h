/* The pager's counters as a JSON tree, which an engine adds its own to. */
#pragma once

#include "ds4pager/pager.h"

#include <jansson.h>

/* A new reference, or NULL if memory ran out. Any thread may call it. */
json_t *pager_report(ds4p_pager *pager);

/* Prints a report for the caller of a public function to free, and drops the reference. A NULL
 * report is a lack of memory. */
ds4p_status report_print(json_t *report, char **json, ds4p_error *error);
