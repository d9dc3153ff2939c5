/* Measures how fast this machine can move bytes. It shares no code with the pager's own transfers,
 * which are judged against it. */
#pragma once

#include "ds4pager/pager.h"

/* Host memory near the device, in which every byte is PROBE_BYTE until probe_measure(). */
struct probe {
    ds4p_device *device;
    ds4p_ceiling_options options;
    char *memory;
    size_t bytes;
};

/* Repeated, it is a modest finite number in every tensor type. */
enum { PROBE_BYTE = 0x3c };

/* Close it even if this fails. */
ds4p_status probe_open(struct probe *probe, ds4p_device *device,
                       const ds4p_ceiling_options *options, ds4p_error *error);
void probe_close(struct probe *probe);

/* Fills in all that does not depend on a model. */
ds4p_status probe_measure(const struct probe *probe, ds4p_ceilings *ceilings, ds4p_error *error);
