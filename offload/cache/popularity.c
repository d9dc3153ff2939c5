#include "offload/cache/popularity.h"

#include "base/error.h"

#include <stdlib.h>

struct ordering {
    const float *expected;
    uint32_t experts;
};

/* Equals go across the layers, so that each gets its share of a tier that cannot hold them all. */
static int most_popular_first(const void *left, const void *right, void *user) {
    const struct ordering *by = user;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    if (by->expected && by->expected[a] != by->expected[b])
        return by->expected[a] > by->expected[b] ? -1 : 1;
    if (a % by->experts != b % by->experts) return a % by->experts < b % by->experts ? -1 : 1;
    return (a > b) - (a < b);
}

ds4p_status popularity_rank(struct residency *residency, const float *expected, uint32_t **order,
                            ds4p_error *error) {
    uint32_t experts = residency->catalog->experts, keys = residency->catalog->layers * experts;
    if (!(*order = calloc(keys, sizeof **order))) return fail_out_of_memory(error);
    uint32_t listed = 0;
    for (uint32_t key = 0; key < keys; key++) {
        if (!catalog_has(residency->catalog, key)) continue;
        (*order)[listed++] = key;
        if (!expected) continue;
        if (!(expected[key] >= 0 && expected[key] <= 1))
            return fail(error, DS4P_INVALID,
                        "expert %u of layer %u has a popularity of %g. It must be from 0 to 1.",
                        key % experts, key / experts, (double)expected[key]);
        for (uint32_t store = 0; store < residency->stores && residency->policy->expect; store++)
            residency->policy->expect(residency->ranking[store], key, expected[key]);
    }
    qsort_r(*order, listed, sizeof **order, most_popular_first,
            &(struct ordering){expected, experts});
    return DS4P_OK;
}
