/* What an engine needs to know to choose who computes a miss, and to tell what it is waiting for.
 */
#pragma once

#include "ds4pager/pager.h"

struct standing {
    ds4p_tier tier; /* where it is, or is on its way to */
    bool admitted;  /* the policy would copy it to VRAM even if the CPU computed it */
};

/* Speeds are as observed, and zero until they have been. */
struct conditions {
    double copy_bytes_per_second, read_bytes_per_second;
    uint32_t queued_copies;
};

/* `ids` are valid ids of the layer. */
struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, struct standing *standings);

/* Waits for the copies that ds4p_lease_next() has made streams wait for. False if they had ended
 * already. A fault is left for those streams to meet. */
bool pager_await_copies(ds4p_pager *pager);
