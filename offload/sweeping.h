/* What the pager does for a prompt, besides lending it experts. A sweep is the prompt's way through
 * the layers, once for each chunk. The background fill waits until it is over. */
#pragma once

#include "offload/cache/seeding.h"

void pager_begin_sweep(ds4p_pager *pager);

/* Release every lease first. */
void pager_end_sweep(ds4p_pager *pager);

/* How many experts of this layer's size VRAM holds now. */
uint32_t pager_vram_capacity(ds4p_pager *pager, uint32_t layer);

/* Starts to read those of the experts that are on disk, in order, as far ahead as is useful. They
 * wait in RAM until they are acquired or their layer is left. NULL `ids` are 0 to count - 1. False
 * if it stopped before the last. */
bool pager_read_ahead(ds4p_pager *pager, uint32_t layer, const uint32_t *ids, uint32_t count);

/* Before the layer's experts are released. */
void pager_seed(ds4p_pager *pager, const struct seeds *seeds);
void pager_leave_layer(ds4p_pager *pager, uint32_t layer);
