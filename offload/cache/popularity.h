/* What earlier runs say of the experts, and what this one will say to later runs. */
#pragma once

#include "offload/cache/residency.h"

struct popularity {
    uint32_t *order; /* every key, in the order in which to fill free slots */
    uint64_t *uses;  /* by key, in decoding; guarded by the mover's lock */
};

/* `expected` is as in ds4p_pager_options, and is passed on to the policy. Free it even if this
 * fails. */
ds4p_status popularity_init(struct popularity *popularity, struct residency *residency,
                            const float *expected, ds4p_error *error);
void popularity_free(struct popularity *popularity);
