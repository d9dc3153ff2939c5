/* Reports, for people to read. */
#pragma once

#include "base/units.h"
#include "tools/report/map.h"

#include <jansson.h>
#include <stdio.h>

/* "40 tokens in 2.0 s, 20.0 tokens/s", of a report's `decode` or `prefill`. */
struct label render_phase(const json_t *phase);

/* "80.0% from VRAM, 15.0% from RAM, 5.0% from disk", of the same. */
struct label render_sources(const json_t *report, const json_t *phase);

/* The few lines that end a run, on stderr. */
void render_summary(const json_t *report);

/* All of it, in 80 columns but for the map. Sections that the report lacks are left out. */
void render_page(const json_t *report, struct view view, FILE *out);

/* Only the speed, and where the experts came from. */
void render_brief(const json_t *report, FILE *out);

/* As much as fits a screen, drawn over what is there. `recent` covers the last few seconds. */
void render_screen(const json_t *report, const json_t *recent, struct view view, FILE *out);

/* The map, the time of a token and any verdict, as an SVG document. */
void render_svg(const json_t *report, bool by_id, FILE *out);

/* In Prometheus's text format, version 0.0.4. */
void render_prometheus(const json_t *report, FILE *out);
/* Of the metric ds4pager_NAME: a counter if that ends in _total, else a gauge. */
void render_prometheus_header(const char *name, const char *help, FILE *out);

/* One test of `bench`. The first is preceded by the titles, and in Markdown by the machine. */
void render_bench_markdown(const json_t *report, bool is_first, FILE *out);
void render_bench_csv(const json_t *report, bool is_first, FILE *out);
