/* What an engine needs to know to choose who computes a miss, and to tell what it is waiting for.
 */
#pragma once

#include "offload/cache/stores.h"

struct standing {
    ds4p_tier tier; /* where it is, or is on its way to, as in struct placement */
    uint32_t card;  /* that holds it, or that it would be copied to */
    bool admitted;  /* the policy would copy it there even if the CPU computed it */
};

/* Speeds are as observed, and zero until they have been. */
struct link {
    double bytes_per_second;
    uint32_t queued_copies;
};

struct conditions {
    struct link links[MAX_CARDS];
    double read_bytes_per_second;
};

/* `ids` are distinct, valid ids of the layer, and `any_card` is as the request's will be. */
struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, bool any_card, struct standing *standings);

/* Waits for the copies that ds4p_lease_next() has made a card's streams wait for. False if they had
 * ended already. A fault drops a helper; on the main card it is left for those streams to meet. */
bool pager_await_copies(ds4p_pager *pager, uint32_t card);
