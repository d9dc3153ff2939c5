/* Everything that is not an expert or the embedding table: loaded once, and resident. */
#pragma once

#include "kernels/device.h"
#include "runtime/network/network.h"
#include "runtime/network/progress.h"

/* The device memory that weights_load() fills. */
size_t weights_bytes(const struct network *network);

/* Reads the weights into `memory`, and writes their addresses where they were bound. */
ds4p_status weights_load(struct network *network, const struct model_file *file,
                         struct device *device, void *memory, const struct progress *progress,
                         ds4p_error *error);

/* Points a network at weights that another of the same model loads. */
void weights_place(struct network *network, void *memory);

/* Has the system cache them, so that the next load is quick unless it needs that memory first. */
void weights_read_ahead(const struct network *network);
