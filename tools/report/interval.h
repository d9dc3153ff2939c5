/* Reports of an interval, from reports of a whole run. */
#pragma once

#include <jansson.h>

/* These change the counters of `report` and the rates that follow from them. What is no sum, such
 * as a tier's size, the map and the percentiles, stays as it is. */
void report_subtract(json_t *report, const json_t *earlier);
void report_add(json_t *report, const json_t *other);
