#include "runtime/network/bind_settings.h"

#include <inttypes.h>
#include <math.h>

uint32_t bind_count_within(struct binder *binder, const char *key, uint32_t step, uint32_t most) {
    uint32_t count = bind_count(binder, key);
    if (count > most)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.%s is %u, and we support at most %u." UNSUPPORTED_WAY_OUT, binder->key_prefix,
                  key, count, most);
    if (count % step != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.%s is %u, and we support multiples of %u." UNSUPPORTED_WAY_OUT,
                  binder->key_prefix, key, count, step);
    return bind_ok(binder) ? count : step;
}

void bind_expect_count(struct binder *binder, const char *key, uint32_t expected) {
    uint32_t count = bind_count_or(binder, key, expected);
    if (count != expected)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.%s is %u, and we support only %u." UNSUPPORTED_WAY_OUT, binder->key_prefix,
                  key, count, expected);
}

double bind_number_for(struct binder *binder, const char *key, uint32_t block) {
    const struct gguf_value *value = bind_find(binder, key);
    double number = 0;
    if (!gguf_number(value, gguf_length(value) == 1 ? 0 : block, &number))
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s.%s has no number for layer %u. Convert or download the model again.",
                  binder->key_prefix, key, block);
    return number;
}

float bind_limit_for(struct binder *binder, const char *key, uint32_t block) {
    float limit = (float)bind_number_for(binder, key, block);
    return limit > 0 ? limit : INFINITY;
}

const uint64_t *bind_list(struct binder *binder, const char *key, uint32_t count, int64_t least) {
    const struct gguf_value *value = bind_find(binder, key);
    bool is_sound = gguf_length(value) == count;
    uint64_t *list = is_sound ? bind_alloc(binder, count, sizeof *list) : NULL;
    for (uint32_t i = 0; list && i < count; i++) {
        int64_t item = 0;
        is_sound &= gguf_integer(value, i, &item) && item >= least;
        list[i] = (uint64_t)item;
    }
    if (!is_sound)
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s.%s is not a list of %u whole numbers from %" PRId64
                  " on. Convert or download the model again.",
                  binder->key_prefix, key, count, least);
    return bind_ok(binder) ? list : NULL;
}
