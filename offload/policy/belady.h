/* Belady's optimum: the expert whose next use is farthest away gives way. It has to be told the
 * future, so it serves only as a replay's yardstick. */
#pragma once

#include "offload/policy/policy.h"

#define NEVER UINT32_MAX

extern const struct policy belady_policy;

/* Tells an instance which token is the next to use an expert. */
void belady_foretell(void *state, uint32_t key, uint32_t token);
