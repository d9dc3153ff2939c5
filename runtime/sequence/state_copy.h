/* Copies sequence state between the device and packed buffers on the host. The device must be idle,
 * and is so again on return. */
#pragma once

#include "ds4pager/engine.h"
#include "kernels/device.h"
#include "runtime/network/state.h"

struct device_state {
    struct device *device;
    struct stream *stream;
    const struct state_layout *layout;
};

/* The rolling regions, or else the rows that tokens [start, end) settle. */
struct state_part {
    bool is_rolling;
    uint32_t start, end;
};

size_t state_part_bytes(const struct state_layout *layout, struct state_part part);
ds4p_status state_copy(const struct device_state *state, struct state_part part,
                       enum copy_direction direction, char *packed, ds4p_error *error);
