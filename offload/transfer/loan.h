/* Lends adjacent slots of the main card out as plain memory, for a prompt's scratch. The coldest
 * experts are evicted, and any others in those slots are copied into theirs. */
#pragma once

#include "ds4pager/pager.h"

/* The most that a pager with these options can lend; touches no file or device. */
ds4p_status loan_limit(const ds4p_layout *layout, const ds4p_pager_options *options,
                       uint64_t *bytes, ds4p_error *error);

/* One at a time, during a sweep, with no lease open. Any stream may use the memory at once. */
ds4p_status loan_take(ds4p_pager *pager, uint64_t bytes, void **memory, ds4p_error *error);

/* Ends the loan, if there is one. The work that used the memory must have finished. */
void loan_return(ds4p_pager *pager);
