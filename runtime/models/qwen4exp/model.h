/* Qwen3.8-Flash-Next: Qwen3.5's mixers and experts on gated streams, with an n-gram table, and
 * attention over chosen blocks. */
#pragma once

#include "runtime/models/attention.h"
#include "runtime/models/qwen4exp/ngram_memory.h"

struct qwen4exp {
    struct streams streams; /* after forward(), nothing is pending */
    const struct attention_shape *attention;
    struct stream_layer *layers;
    struct ngram_memory memory;
    struct stream_gate output_gate;
    struct matrix output;
};
