/* Takes rejected drafts out of the sequence's state, within the device, and runs no expert again.
 */
#pragma once

#include "runtime/buffers.h"

/* Before a step with drafts: queues a copy of all that it will overwrite. */
void rollback_prepare(const struct buffers *buffers, struct step *step);

/* Queues what leaves the state as it would be after that step's first `step->tokens`. */
void rollback(const struct buffers *buffers, const struct network *network, struct step *step);
