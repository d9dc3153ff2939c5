/* Copies sequence state between the device and packed buffers on the host. The device must be idle,
 * and is so again on return. */
#pragma once

#include "ds4pager/engine.h"
#include "kernels/device.h"
#include "runtime/archive/saved_state.h"
#include "runtime/network/state.h"

struct device_state {
    struct device *device;
    struct stream *stream;
    const struct state_place *place;
};

size_t state_part_bytes(const struct state_layout *layout, struct state_part part);
/* Without a draft head's. Only these count against the prompt cache's budget, which decides what a
 * prompt reuses, and so its bits. */
size_t state_part_charge(const struct state_layout *layout, struct state_part part);
/* Rows that the place has no room for are left out. */
ds4p_status state_copy(const struct device_state *state, struct state_part part,
                       enum copy_direction direction, char *packed, ds4p_error *error);
/* Zeroes the rolling regions, so that a snapshot carries nothing of another sequence. */
ds4p_status state_wipe(const struct device_state *state, ds4p_error *error);
