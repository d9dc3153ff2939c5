/* The gated delta net as a decoder's mixer. Its state does not grow with the sequence. */
#pragma once

#include "runtime/models/decoder.h"

/* For layer `index`. `is_grouped` is as in delta_net_op, and `curve` is that of the output's gate.
 * NULL after a failure. */
struct mixer *delta_net_bind(struct binder *binder, uint32_t index, bool is_grouped,
                             enum gate_curve curve);
