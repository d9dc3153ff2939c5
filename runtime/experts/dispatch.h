/* Has a layer's routed experts computed, each where it will be done soonest. */
#pragma once

#include "runtime/network/step.h"

/* Once the layer's `groups` and its `work`, with no jobs, are in the step's moe. */
void dispatch_start(struct step *step);

/* Waits for the CPU, the disk and the helpers, however the step has fared. */
void dispatch_finish(struct step *step);

/* The last lease stays open while its kernels run, which spares the stream a fence. This releases
 * it. If the step has not failed, they must have ended. */
void dispatch_release(struct step *step);
