/* Acts on the kernels' check: a fast kernel that is wrong gives way to the portable one. */
#pragma once

#include "kernels/check/check.h"
#include "runtime/file/model_file.h"

/* The results of one run of the check. */
struct check_tally {
    uint32_t cases, failures;
    struct check_result first_failure;
    bool vectors_failed, tiles_failed;
};

void check_tally_add(struct check_tally *tally, const struct check_result *result);

/* The quick check of a GPU, on the types in a model's file. A pager opened afterwards declares any
 * substitution as a fallback. Fails if the portable kernels are wrong too. */
ds4p_status kernels_vouch_for(ds4p_device *handle, const struct model_file *file,
                              ds4p_error *error);
