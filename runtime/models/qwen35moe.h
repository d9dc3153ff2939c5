/* What Qwen3.8 keeps of Qwen3.5. */
#pragma once

#include "runtime/models/attention.h"

/* Whether the layer has a delta net. */
bool qwen35_is_recurrent(struct binder *binder, uint32_t layer);
struct attention_shape *qwen35_read_attention(struct binder *binder);
void qwen35_bind_experts(struct binder *binder, uint32_t layer);
