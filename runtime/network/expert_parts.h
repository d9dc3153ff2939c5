/* How an expert's three matrices become the parts that the pager moves, and back. */
#pragma once

#include "runtime/network/network.h"

/* Returns how many ranges it wrote. That is the same for all of a layer's experts. */
uint32_t expert_ranges(const struct moe_layer *layer, uint32_t expert,
                       ds4p_range ranges[DS4P_MAX_PARTS]);

/* A job with no uses yet. `parts` are the addresses of those ranges. */
struct expert_job expert_job_of(const struct moe_layer *layer, uint32_t expert,
                                const void *const *parts);

/* Sets the operation's types and forms. */
void expert_set_types(const struct moe_layer *layer, struct experts_op *op);
