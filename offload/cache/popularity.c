#include "offload/cache/popularity.h"

#include "base/error.h"

#include <stdlib.h>

struct ordering {
    const float *expected;
    const struct catalog *catalog;
    bool drafts_last;
};

/* Whether the tiers together can hold all but the draft layers. If not, drafts seldom pay. */
static bool model_fits(const struct residency *residency) {
    const struct catalog *catalog = residency->catalog;
    uint64_t slots = 0;
    for (uint32_t store = 0; store < residency->stores; store++)
        for (uint32_t pool = 0; pool < catalog->class_count; pool++)
            slots += residency_capacity(residency, store, pool);
    return slots >= catalog->model_experts;
}

static bool comes_last(const struct ordering *by, uint32_t key) {
    return by->drafts_last && catalog_is_for_drafts(by->catalog, key);
}

/* No run has counted the uses of draft layers, so they are taken to be even. */
static float expected_of(const struct ordering *by, uint32_t key) {
    if (comes_last(by, key)) return -1;
    if (!by->expected) return 0;
    if (!catalog_is_for_drafts(by->catalog, key)) return by->expected[key];
    return (float)by->catalog->top_k / (float)by->catalog->experts;
}

/* Equals go across the layers, so that each gets its share of a tier that cannot hold them all. */
static int most_popular_first(const void *left, const void *right, void *user) {
    const struct ordering *by = user;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    uint32_t experts = by->catalog->experts;
    if (expected_of(by, a) != expected_of(by, b))
        return expected_of(by, a) > expected_of(by, b) ? -1 : 1;
    if (a % experts != b % experts) return a % experts < b % experts ? -1 : 1;
    return (a > b) - (a < b);
}

ds4p_status popularity_rank(struct residency *residency, const float *expected, uint32_t **order,
                            ds4p_error *error) {
    uint32_t experts = residency->catalog->experts, keys = residency->catalog->layers * experts;
    if (!(*order = calloc(keys, sizeof **order))) return fail_out_of_memory(error);
    struct ordering by = {expected, residency->catalog, !model_fits(residency)};
    uint32_t listed = 0;
    for (uint32_t key = 0; key < keys; key++) {
        if (!catalog_has(residency->catalog, key)) continue;
        (*order)[listed++] = key;
        if (!expected || comes_last(&by, key)) continue;
        float chance = expected_of(&by, key);
        if (!(chance >= 0 && chance <= 1))
            return fail(error, DS4P_INVALID,
                        "expert %u of layer %u has a popularity of %g. It must be from 0 to 1.",
                        key % experts, key / experts, (double)chance);
        for (uint32_t store = 0; store < residency->stores && residency->policy->expect; store++)
            residency->policy->expect(residency->ranking[store], key, chance);
    }
    qsort_r(*order, listed, sizeof **order, most_popular_first, &by);
    return DS4P_OK;
}
