/* One layer of DeepSeek V4, the model's or a draft head's.
 *
 * Each sublayer reads buffers.x. The next hyper-connection merges its result into the streams, and
 * makes the next x. Attention leaves that result in the step's embeddings; the experts leave their
 * rows for the hyper-connection to sum. */
#pragma once

#include "runtime/models/deepseek4/model.h"
#include "runtime/network/step.h"

/* Merges `mixture`, or without one the step's embeddings. Only a last one is not held. */
void v4_mix(const struct network *network, struct step *step,
            const struct v4_connection *connection, enum v4_mix_stage stage,
            const struct combine_op *mixture);

/* What follows the layer's `before_attention`, up to the start of its experts. */
void v4_start_layer(const struct network *network, struct step *step, const struct v4_layer *layer,
                    uint32_t index);

/* Only puts the step's tokens, at most a window of them, in the layer's state. */
void v4_store_rows(const struct network *network, struct step *step, const struct v4_layer *layer,
                   const struct v4_store_inputs *inputs);
