/* The table of embeddings stays in the file, where a token costs one small read. In VRAM it would
 * displace hundreds of experts. */
#pragma once

#include "runtime/network/step.h"

/* Reads the rows of the step's `ids` into shared memory, which the device must have done with, and
 * queues their move to its `embeddings`. */
void step_embed(struct step *step, const struct network *network, float *shared);
