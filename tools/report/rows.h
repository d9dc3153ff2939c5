/* The titled rows that pages are made of, 80 columns wide. Their text may come from anyone's file.
 */
#pragma once

#include "base/units.h"

#include <jansson.h>
#include <stdio.h>

enum { PAGE_COLUMNS = 80, TITLE_COLUMNS = 11 };

/* Wrapped at spaces. */
__attribute__((format(printf, 3, 4))) void print_row(FILE *out, const char *title,
                                                     const char *format, ...);

struct label size_at(const json_t *root, const char *path);
struct label count_at(const json_t *root, const char *path);
struct label duration_at(const json_t *root, const char *path);

struct label format_bandwidth(double bytes_per_second); /* "54.1 GB/s", in powers of ten */
struct label format_milliseconds(double seconds);       /* "0.35 ms", "12.5 ms" */

/* Each prints nothing if the report lacks its subject. */
void print_model(const json_t *report, FILE *out);
void print_device(const json_t *report, FILE *out);
void print_ceilings(const json_t *report, FILE *out);
void print_settings(const json_t *report, FILE *out);

void print_fallbacks(const json_t *report, FILE *out);
