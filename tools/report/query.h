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

/* The experts in all the layers, from a report's `model` or `settings`. */
double query_total_experts(const json_t *shape);

/* Of an engine's report, a pager's or `doctor`'s. One that names no device is taken for a GPU's. */
bool report_is_of_gpu(const json_t *report);

/* What people are told of the tier that the device computes from. Keys and flags always say "vram".
 */
struct tier_words {
    const char *title, *name; /* the second is for sentences */
    const char *peak, *inflow, *outflow, *link;
};

const struct tier_words *first_tier_of(bool is_gpu);
const struct tier_words *first_tier(const json_t *report);

/* Whether the plan has the model's `drafter`, and not lookup alone or nothing. */
bool query_uses_drafter(const json_t *report);

/* Those of its model, and of any draft head that shares their slots. */
double query_paged_experts(const json_t *report);
