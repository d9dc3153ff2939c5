/* The speed to expect of a plan. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Sets the report's `estimate`, from its `model`, `plan` and `ceilings`, if they are enough. */
void estimate_add(json_t *report);

/* What `plan` prints. */
void render_plan(const json_t *report, FILE *out);
