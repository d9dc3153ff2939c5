#include "tools/report/interval.h"

#include "base/units.h"
#include "tools/report/query.h"

#include <string.h>

static void combine_tree(json_t *ours, const json_t *theirs, int sign) {
    if (json_is_integer(ours))
        json_integer_set(ours, (json_int_t)((uint64_t)json_integer_value(ours) +
                                            (uint64_t)sign * json_integer_value(theirs)));
    if (json_is_real(ours))
        json_real_set(ours, json_real_value(ours) + sign * json_number_value(theirs));
    for (size_t i = 0; i < json_array_size(ours); i++)
        combine_tree(json_array_get(ours, i), json_array_get(theirs, i), sign);
    const char *key;
    json_t *value;
    json_object_foreach(ours, key, value) {
        if (strcmp(key, "latency_s") != 0) combine_tree(value, json_object_get(theirs, key), sign);
    }
}

static void set_rate(json_t *counters, const char *rate, const char *amount, const char *seconds) {
    json_real_set(query(counters, rate),
                  ratio(query_number(counters, amount), query_number(counters, seconds)));
}

static void combine(json_t *report, const json_t *other, int sign) {
    static const char *const sums[] = {
        "decode",  "prefill",    "layers",  "bytes_copied", "bytes_read", "bytes_written_back",
        "copy",    "prefetches", "guesses", "draft",        "read",       "miss_curve.misses",
        "counting"};
    for (size_t i = 0; i < sizeof sums / sizeof *sums; i++)
        combine_tree(query(report, sums[i]), query(other, sums[i]), sign);
    set_rate(query(report, "decode"), "tokens_per_s", "tokens", "seconds");
    set_rate(query(report, "prefill"), "tokens_per_s", "tokens", "seconds");
    set_rate(query(report, "copy"), "bytes_per_s", "bytes", "busy_s");
    set_rate(query(report, "read"), "bytes_per_s", "bytes", "busy_s");
    for (size_t i = 0; i < json_array_size(query(report, "cards")); i++) {
        json_t *card = json_array_get(query(report, "cards"), i);
        const json_t *theirs = json_array_get(query(other, "cards"), i);
        combine_tree(query(card, "decode"), query(theirs, "decode"), sign);
        combine_tree(query(card, "copy"), query(theirs, "copy"), sign);
        set_rate(query(card, "copy"), "bytes_per_s", "bytes", "busy_s");
    }
}

void report_subtract(json_t *report, const json_t *earlier) {
    combine(report, earlier, -1);
}

void report_add(json_t *report, const json_t *other) {
    combine(report, other, 1);
}
