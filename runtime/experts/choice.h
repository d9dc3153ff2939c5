/* Watching for the ids that a GPU's route_op writes to shared memory. Each is one word, and so
 * needs no fence. Their arrival says nothing of the operation's other outputs. */
#pragma once

#include "kernels/device.h"

/* Before the operation is launched. */
void choice_expect(uint32_t *ids, uint32_t count);

/* `routed` is recorded after the operation. It ends the wait on a card that has failed, or that
 * holds its writes back. */
device_fault choice_await(const uint32_t *ids, uint32_t count, struct device *,
                          struct event *routed);
