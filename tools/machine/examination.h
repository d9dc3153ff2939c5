/* What `doctor` found (docs/doctor.md), for people to read. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* The part that is known before a device is opened. */
void render_machine(const json_t *report, FILE *out);

/* The rest: the trial of the device, the advice, and a block for a bug report. */
void render_findings(const json_t *report, FILE *out);
