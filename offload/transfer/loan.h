/* Takes adjacent slots of the main card out of service, to lend as a prompt's scratch. The coldest
 * experts are evicted, and any others in those slots are copied into theirs. */
#pragma once

#include "offload/transfer/mover.h"

/* The most bytes that a cache of this shape can lend. */
uint64_t loan_limit(const struct catalog *catalog, const struct budget *budget);

/* Takes any of the main card's slots out of service, on the terms of loan_take(). */
ds4p_status loan_withdraw(struct mover *mover, struct slot_range range, ds4p_error *error);

/* Needs the mover's lock, gives it up meanwhile, and sets `loan` only if it succeeds. No lease may
 * be open. residency_reinstate() ends the loan. */
ds4p_status loan_take(struct mover *mover, const struct budget *budget, uint64_t bytes,
                      struct slot_range *loan, ds4p_error *error);
