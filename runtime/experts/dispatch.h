/* Has a layer's routed experts computed, each where it will be done soonest. */
#pragma once

#include "runtime/network/step.h"

/* Once moe->groups has been made. `op` is their operation on the main card, with no jobs. */
void dispatch_layer(struct step *step, uint32_t layer, struct op *op);

/* The last lease stays open while its kernels run, which spares the stream a fence. This releases
 * it. If the step has not failed, they must have ended. */
void dispatch_release(struct step *step);
