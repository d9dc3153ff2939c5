/* Takes rejected drafts out of the sequence's state, within the device. No expert runs again. */
#pragma once

#include "runtime/buffers.h"

/* Before a step with drafts: queues a copy of all that it will overwrite. */
void rollback_prepare(const struct buffers *buffers, struct step *step);

/* Queues what returns the state to that copy, from up to MOST_DRAFTS tokens on. */
void rollback_restore(const struct buffers *buffers, struct step *step);

/* Queues what leaves the state as it would be after that step's first `step->tokens`. */
void rollback(const struct buffers *buffers, const struct network *network, struct step *step);
