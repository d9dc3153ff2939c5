/* Reports, for people to read. */
#pragma once

#include <jansson.h>

/* The few lines that end a run, on stderr. */
void render_summary(const json_t *report);
