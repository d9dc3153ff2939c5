/* What an engine needs to keep experts on helper cards, besides the pager's public functions.
 *
 * A request made here lets each expert be on any card; a public one brings all to the main card.
 * Work for a helper goes on that card's own stream, which ds4p_lease_next() orders after its
 * copies, and must be over before the lease is released.
 *
 * A helper that fails is dropped. What a lease had there, or on its way from there, is fetched
 * again from RAM or the disk, and handed out as any other expert is. */
#pragma once

#include "kernels/device.h"
#include "offload/cache/budget.h"

/* ds4p_pager_open(), with a budget for each of the device's helpers. NULL leaves them out. */
ds4p_status pager_open_with_helpers(ds4p_device *device, const ds4p_layout *layout,
                                    const ds4p_pager_options *options,
                                    const struct helper_budget *helpers, ds4p_pager **pager,
                                    ds4p_error *error);

/* Cards are numbered from 0, the main one, which has no stream here. */
struct stream *pager_helper_stream(const ds4p_pager *pager, uint32_t card);

/* As ds4p_pager_acquire() and ds4p_pager_hint(), which these are unless `any_card`. */
ds4p_status pager_acquire(ds4p_pager *pager, const ds4p_request *request, bool any_card,
                          ds4p_lease **lease, ds4p_error *error);
ds4p_status pager_hint(ds4p_pager *pager, const ds4p_request *request, bool any_card,
                       ds4p_error *error);

/* Of an expert that was handed out in VRAM. */
uint32_t lease_card_of(const ds4p_lease *lease, const ds4p_expert *expert);

/* Tells how a helper's work on the experts handed out so far has ended: with a fault, or NULL.
 * False if its results are void, and the lease will hand those experts out again. */
bool lease_settle_helper(ds4p_lease *lease, uint32_t card, device_fault fault);
