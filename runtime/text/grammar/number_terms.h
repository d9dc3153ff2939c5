/* Terms for numbers within bounds. The arithmetic is decimal and exact, so 0.3 is a multiple of
 * 0.1. A number has at most 24 digits, and without a fraction or an exponent it fits 64 bits. */
#pragma once

#include "runtime/text/grammar/grammar.h"

#include <float.h>
#include <jansson.h>

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int64_t exponent;
};

struct number_limits {
    long double least, most; /* wide enough for any integer of JSON's as well as any real */
    struct decimal multiple; /* zero for any */
};

#define NO_NUMBER_LIMITS ((struct number_limits){.least = -DBL_MAX, .most = DBL_MAX})

void number_limit(struct number_limits *limits, const json_t *bound, bool is_upper,
                  bool is_exclusive);
/* False if `factor` is not positive, or has no common multiple with the last one that we can hold.
 */
bool number_limit_to_multiples(struct number_limits *limits, const json_t *factor);

term number_term(struct grammar *grammar, struct number_limits limits, bool is_integer);
term number_step(struct grammar *grammar, term from, uint8_t byte);
uint32_t number_count(const struct grammar *grammar, term id);
