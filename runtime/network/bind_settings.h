/* Reads hyperparameters that our operations support only within limits, or that come in lists. */
#pragma once

#include "runtime/network/binder.h"

/* These two bounds keep products of counts within 32 bits. */
enum { SMALL_COUNT = 1024, LARGE_COUNT = 1 << 20 };

#define UNSUPPORTED_WAY_OUT " Choose another model, or run this one with llama.cpp."

/* A multiple of `step`. It is `step` after a failure, so that it can always be computed with. */
uint32_t bind_count_within(struct binder *binder, const char *key, uint32_t step, uint32_t most);

/* The key may be absent. */
void bind_expect_count(struct binder *binder, const char *key, uint32_t expected);

/* From an array with an entry for each block, and perhaps more, or from one number for all. */
double bind_number_for(struct binder *binder, const char *key, uint32_t block);

/* The same for a clamp, of which zero means none. */
float bind_limit_for(struct binder *binder, const char *key, uint32_t block);

/* Exactly so many whole numbers. NULL after a failure. */
const uint64_t *bind_list(struct binder *binder, const char *key, uint32_t count, int64_t least);
