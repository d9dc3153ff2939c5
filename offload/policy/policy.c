#include "offload/policy/policy.h"

#include "base/error.h"

#include <string.h>

static const struct policy *const policies[] = {&forecast_policy, &lru_policy, NULL};

ds4p_status policy_find(const char *name, const struct policy **policy, ds4p_error *error) {
    if (!name || !strcmp(name, "auto")) name = policies[0]->name;
    for (size_t i = 0; (*policy = policies[i]); i++)
        if (!strcmp(name, (*policy)->name)) return DS4P_OK;
    return fail(error, DS4P_INVALID, "unknown policy \"%s\". Use " POLICY_NAMES ".", name);
}
