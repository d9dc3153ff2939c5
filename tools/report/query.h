/* Reads a report by dotted path, such as "decode.tokens". A report may be old, partial or edited,
 * so whatever is absent or of another type reads as nothing. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

json_t *query(const json_t *root, const char *path);
double query_number(const json_t *root, const char *path); /* never negative */
uint64_t query_count(const json_t *root, const char *path);
const char *query_text(const json_t *root, const char *path); /* never NULL */

/* The sum of a number in each element of an array. */
double query_sum(const json_t *array, const char *path);

/* One of the counters of a phase or a layer, as a percentage of its `uses`. */
double query_share(const json_t *counters, const char *counter);

bool report_is_of_gpu(const json_t *report);
