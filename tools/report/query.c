#include "tools/report/query.h"

#include "base/units.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

json_t *query(const json_t *root, const char *path) {
    const char *dot = strchr(path, '.');
    if (!dot) return json_object_get(root, path);
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)(dot - path), path);
    return query(json_object_get(root, key), dot + 1);
}

double query_number(const json_t *root, const char *path) {
    return fmax(json_number_value(query(root, path)), 0);
}

uint64_t query_count(const json_t *root, const char *path) {
    json_int_t count = json_integer_value(query(root, path));
    return count > 0 ? count : 0;
}

const char *query_text(const json_t *root, const char *path) {
    const char *text = json_string_value(query(root, path));
    return text ? text : "";
}

double query_sum(const json_t *array, const char *path) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        sum += query_number(json_array_get(array, i), path);
    return sum;
}

double query_share(const json_t *counters, const char *counter) {
    return 100 * ratio(query_number(counters, counter), query_number(counters, "uses"));
}

bool query_uses_drafter(const json_t *report) {
    const char *kind = query_text(report, "plan.drafter");
    return strcmp(kind, "head") == 0 || strcmp(kind, "model") == 0;
}

double query_paged_experts(const json_t *report) {
    bool has_head = strcmp(query_text(report, "plan.drafter"), "head") == 0;
    return query_total_experts(query(report, "model")) +
           has_head * query_number(report, "model.drafter.total_experts");
}

double query_total_experts(const json_t *shape) {
    return query(shape, "total_experts")
               ? query_number(shape, "total_experts")
               : query_number(shape, "layers") * query_number(shape, "experts");
}

bool report_is_of_gpu(const json_t *report) {
    static const char *const paths[] = {"device.id", "settings.device", "chosen"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        if (strcmp(query_text(report, paths[i]), "cpu") == 0) return false;
    return true;
}

const struct tier_words *first_tier_of(bool is_gpu) {
    static const struct tier_words card = {"VRAM",    "VRAM",      "Peak VRAM",
                                           "To VRAM", "From VRAM", "RAM to VRAM"},
                                   cpu = {"Working",   "working memory", "Peak",
                                          "Copied in", "Copied out",     "Copies"};
    return is_gpu ? &card : &cpu;
}

const struct tier_words *first_tier(const json_t *report) {
    return first_tier_of(report_is_of_gpu(report));
}
