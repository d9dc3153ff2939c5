/* Starts a cache off with what earlier runs say of the experts. */
#pragma once

#include "offload/cache/residency.h"

/* `expected` is `popularity` in ds4p_pager_options, and is passed on to the policy. `order` gets
 * every expert's key, the most popular first. Free it even if this fails. */
ds4p_status popularity_rank(struct residency *residency, const float *expected, uint32_t **order,
                            ds4p_error *error);
