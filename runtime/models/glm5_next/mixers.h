/* GLM-5.3's two kinds of token mixer. Each gives NULL after a failure. */
#pragma once

#include "runtime/models/decoder.h"

struct mixer *kda_bind(struct binder *binder, uint32_t index);
struct mixer *latent_attention_bind(struct binder *binder, uint32_t index);
