#include "runtime/experts/expert_groups.h"

#include "runtime/network/expert_parts.h"

#include <string.h>

void expert_groups_make(struct expert_groups *groups, const uint32_t *chosen, uint32_t use_count,
                        uint32_t experts) {
    memset(groups->use_count, 0, experts * sizeof groups->use_count[0]);
    groups->chosen = chosen;
    groups->count = 0;
    for (uint32_t use = 0; use < use_count; use++)
        if (groups->use_count[chosen[use]]++ == 0) groups->ids[groups->count++] = chosen[use];

    /* `first` starts at each group's end, and comes down as the group fills. */
    for (uint32_t i = 0, end = 0; i < groups->count; i++) {
        end += groups->use_count[groups->ids[i]];
        groups->first[groups->ids[i]] = end;
    }
    groups->in_order = true;
    for (uint32_t use = use_count; use-- > 0;) {
        uint32_t at = --groups->first[chosen[use]];
        groups->uses[at] = use;
        groups->in_order &= at == use;
    }
}

struct expert_job expert_groups_job(const struct expert_groups *groups,
                                    const struct moe_layer *layer, const ds4p_expert *expert) {
    struct expert_job job = expert_job_of(layer, expert->id, expert->parts);
    job.first = groups->first[expert->id];
    job.count = groups->use_count[expert->id];
    return job;
}
