/* This machine, as a report describes it. */
#pragma once

#include "ds4pager/engine.h"

#include <jansson.h>

/* A report's `host` and `ceilings`, measured now. A `plan` keeps the measuring within its own
 * memory, and leaves out a disk that decoding will not read; NULL measures everything. What cannot
 * be measured is left out, with a warning. NULL if memory ran out. */
json_t *machine_measure(const ds4p_model *model, ds4p_device *device, const ds4p_engine_plan *plan);

/* Those that were measured, under the keys of a report. */
json_t *describe_ceilings(const ds4p_ceilings *ceilings);
