/* Everything that is not an expert or the embedding table: loaded once, and resident. */
#pragma once

#include "kernels/device.h"
#include "runtime/network/network.h"
#include "runtime/network/progress.h"

/* The device memory that weights_load() fills. */
size_t weights_bytes(const struct network *network);

enum { MOST_WEIGHT_BLOCKS = 64 };

/* One allocation, unless the device's driver would put so large a one in system memory. */
struct weight_memory {
    uint64_t largest; /* as in struct device_info */
    void *blocks[MOST_WEIGHT_BLOCKS];
};

/* `memory` starts zeroed. Free it even if this fails. */
device_fault weights_allocate(const struct network *network, struct device *device,
                              struct weight_memory *memory);
void weights_free(struct device *device, struct weight_memory *memory);

/* Reads the weights into `memory`, and writes their addresses where they were bound. */
ds4p_status weights_load(struct network *network, const struct model_file *file,
                         struct device *device, const struct weight_memory *memory,
                         const struct progress *progress, ds4p_error *error);

/* Points a network at weights that another of the same model loads. */
void weights_place(struct network *network, const struct weight_memory *memory);

/* Has the system cache them, so that the next load is quick unless it needs that memory first. */
void weights_read_ahead(const struct network *network);
