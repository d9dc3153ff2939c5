/* Operations that the CPU's workers begin while their caller does something else. A device has one
 * errand at a time. */
#pragma once

#include "kernels/device.h"

/* The operations run in order. `ops` must last until cpu_errand_join(). */
void cpu_errand_start(struct device *device, const struct op *ops, uint32_t count);

/* Whether cpu_errand_join() would return at once. */
bool cpu_errand_is_done(const struct device *device);

/* Takes part in what is left, which is all of it if no worker has begun. Returns the seconds from
 * the start to the end of the work. */
double cpu_errand_join(struct device *device);
