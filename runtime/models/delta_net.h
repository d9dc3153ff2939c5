/* The gated delta net as a decoder's mixer. Its state does not grow with the sequence. */
#pragma once

#include "runtime/models/decoder.h"

/* For layer `index`. NULL after a failure. */
struct mixer *delta_net_bind(struct binder *binder, uint32_t index);
