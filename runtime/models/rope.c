#include "runtime/models/rope.h"

#include <math.h>
#include <string.h>

/* ds4 writes it as a float. */
static uint32_t read_original_context(struct binder *binder) {
    const char *key = "rope.scaling.original_context_length";
    double length = 0;
    gguf_number(bind_find(binder, key), 0, &length);
    return length >= 1 && length <= UINT32_MAX ? (uint32_t)length : bind_count(binder, key);
}

struct rope rope_read(struct binder *binder, uint32_t size, float base) {
    struct rope rope = {.size = size, .base = base, .factor = 1};
    const char *type = gguf_string(bind_find(binder, "rope.scaling.type"), 0, NULL);
    if (!type) type = bind_find(binder, "rope.scaling.original_context_length") ? "yarn" : "linear";
    if (strcmp(type, "linear") == 0) {
        rope.scaling = ROPE_LINEAR;
        rope.factor = bind_number_or(binder, "rope.scaling.factor", 1);
    } else if (strcmp(type, "yarn") == 0) {
        rope.scaling = ROPE_YARN;
        rope.factor = bind_number(binder, "rope.scaling.factor");
        rope.original_context = read_original_context(binder);
        rope.beta_fast = bind_number_or(binder, "rope.scaling.yarn_beta_fast", 32);
        rope.beta_slow = bind_number_or(binder, "rope.scaling.yarn_beta_slow", 1);
    } else if (strcmp(type, "none") != 0) {
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "the rotary scaling \"%s\" is not supported; linear and yarn are.",
                  gguf_printable(type).text);
    }
    return rope;
}

/* The pair that makes this many turns over the original context. */
static double pair_with_turns(const struct rope *rope, double turns) {
    return rope->size * log(rope->original_context / (turns * 2 * M_PI)) /
           (2 * log((double)rope->base));
}

/* How far a pair is slowed, from 0 to 1. YaRN leaves the fast pairs alone. */
static float slowing(const struct rope *rope, uint32_t pair) {
    if (rope->scaling != ROPE_YARN) return rope->scaling == ROPE_LINEAR;
    double low = fmax(pair_with_turns(rope, rope->beta_fast), 0);
    double high = fmin(pair_with_turns(rope, rope->beta_slow), rope->size - 1);
    if (!rope->exact_yarn) {
        low = floor(low);
        high = ceil(high);
    }
    return (float)fmin(fmax((pair - low) / fmax(high - low, 0.001), 0), 1);
}

void rope_bind(struct binder *binder, const struct rope *rope, const float **frequencies) {
    if (!(rope->base > 1 && rope->factor > 0))
        bind_fail(binder, DS4P_BAD_FILE,
                  "a rotary base of %g with a scaling factor of %g makes no sense. Convert or "
                  "download the model again.",
                  rope->base, rope->factor);
    float *values = bind_constants(binder, frequencies, rope->size / 2);
    for (uint32_t pair = 0; values && pair < rope->size / 2; pair++) {
        float period = powf(rope->base, (float)(2 * pair) / (float)rope->size);
        float slowed = slowing(rope, pair);
        values[pair] = 1 / (rope->factor * period) * slowed + 1 / period * (1 - slowed);
        if (rope->stride) values[pair] *= (float)rope->stride;
    }
}

float rope_magnitude(const struct rope *rope) {
    return rope->scaling == ROPE_YARN && rope->factor > 1 ? 1 + 0.1f * logf(rope->factor) : 1;
}
