/* The pager's counters as a JSON tree, which an engine adds its own to. */
#pragma once

#include "base/json.h"

/* A new reference, or NULL if memory ran out. It needs the lock of the pager's `live`. */
json_t *report_make(ds4p_pager *pager);

/* `engine_report` gives a new reference to merge into every report, from any thread. */
void report_add_engine(ds4p_pager *pager, json_t *(*engine_report)(void *engine), void *engine);
