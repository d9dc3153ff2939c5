/* The background work after opening: preparing the slabs of RAM, and filling free slots. */
#pragma once

#include "base/threads.h"

struct fill {
    struct thread preparer, filler;
    /* These are guarded by the mover's lock. */
    bool filling, stopping;
    uint64_t total_bytes;
};

/* Prepares the first slab, so that a refusal to pin shows at once, and the rest in the background.
 */
ds4p_status fill_prepare_ram(ds4p_pager *pager, ds4p_error *error);

/* Prepares a slab of RAM, giving up the mover's lock meanwhile. A failure breaks the mover. */
void fill_prepare_slab(ds4p_pager *pager, uint32_t index);

void fill_stop(ds4p_pager *pager);
