#include "runtime/text/grammar/number_terms.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 wide;

enum { MOST_DIGITS = 24, MOST_WHOLE_DIGITS = 19, MOST_POWER_DIGITS = 3, LEAST_POWER = -324 };

/* Beyond this, a double no longer tells one integer from the next. */
static const long double EXACT_INTEGERS = 0x1p53L;
/* More than any number of MOST_DIGITS. */
static const wide PLENTY = (wide)1 << 100;

/* The sizes that numbers of one sign may have. */
struct sizes {
    struct decimal least, most, multiple;
    uint64_t is_integer;
};

enum phase { START, AFTER_SIGN, WHOLE, AFTER_POINT, FRACTION, AFTER_E, AFTER_POWER_SIGN, POWER };

struct number {
    term sizes, negative_sizes; /* NEVER if there are none. After a sign, only the first counts */
    uint32_t digits[4];         /* a `wide`: all before the exponent, without the point */
    uint8_t phase, whole_count, fraction_count, power_count;
    uint16_t power, is_power_negative;
};

/* ---- Decimals ---- */

static struct decimal trimmed(struct decimal decimal) {
    for (; decimal.digits && decimal.digits % 10 == 0; decimal.exponent++) decimal.digits /= 10;
    return decimal;
}

/* With the fewest digits that read back as `size`, which are those that the schema's author wrote.
 */
static struct decimal decimal_of(long double size) {
    if (size == DBL_MAX) return (struct decimal){17976931348623157, 292};
    if (size < 0x1p64L && size == floorl(size)) return trimmed((struct decimal){(uint64_t)size, 0});
    char text[32];
    int decimals = DBL_DIG - 1;
    while (snprintf(text, sizeof text, "%.*e", decimals, (double)size),
           strtod(text, NULL) != (double)size)
        decimals++;
    const char *power = strchr(text, 'e');
    struct decimal decimal = {0, strtol(power + 1, NULL, 10) - decimals};
    for (const char *at = text; at < power; at++)
        if (*at >= '0' && *at <= '9') decimal.digits = decimal.digits * 10 + (*at - '0');
    return trimmed(decimal);
}

/* The power of ten of its first digit. */
static int64_t magnitude(struct decimal decimal) {
    while (decimal.digits /= 10) decimal.exponent++;
    return decimal.exponent;
}

static wide shifted(wide digits, int64_t places) {
    for (; places > 0 && digits > 0 && digits < PLENTY; places--) digits *= 10;
    return digits;
}

/* How many times 10^unit goes into it. */
static wide in_units(struct decimal decimal, int64_t unit, bool rounds_up) {
    if (decimal.exponent >= unit) return shifted(decimal.digits, decimal.exponent - unit);
    wide divisor = shifted(1, unit - decimal.exponent);
    return (decimal.digits + (rounds_up ? divisor - 1 : 0)) / divisor;
}

/* The least count of units that is a multiple of `multiple`. */
static wide stride(struct decimal multiple, int64_t unit) {
    if (multiple.digits == 0) return 1;
    for (int64_t i = multiple.exponent; i < unit && multiple.digits % 2 == 0; i++)
        multiple.digits /= 2;
    for (int64_t i = multiple.exponent; i < unit && multiple.digits % 5 == 0; i++)
        multiple.digits /= 5;
    return shifted(multiple.digits, multiple.exponent - unit);
}

/* How many sizes are `digits` with any `more` digits after them, in units of 10^unit. */
static wide count_sizes(const struct sizes *sizes, wide digits, int more, int64_t unit) {
    wide low = shifted(digits, more), high = low + shifted(1, more) - 1;
    wide least = in_units(sizes->least, unit, true), most = in_units(sizes->most, unit, false);
    if (low < least) low = least;
    if (high > most) high = most;
    if (low > high) return 0;
    wide step = stride(sizes->multiple, unit);
    return step == 1 ? high - low + 1 : high / step + 1 - (low + step - 1) / step;
}

/* ---- Limits ---- */

static long double value_of(const json_t *number) {
    return json_is_integer(number) ? (long double)json_integer_value(number)
                                   : json_real_value(number);
}

/* A reader rounds to a double, so an exclusive bound gives way to the next double. */
void number_limit(struct number_limits *limits, const json_t *bound, bool is_upper,
                  bool is_exclusive) {
    long double value = value_of(bound);
    if (is_exclusive && json_is_integer(bound) && fabsl(value) >= EXACT_INTEGERS)
        value += is_upper ? -1 : 1;
    else if (is_exclusive)
        value = nextafter((double)value, is_upper ? -INFINITY : INFINITY);
    if (is_upper)
        limits->most = fminl(limits->most, value);
    else
        limits->least = fmaxl(limits->least, value);
}

bool number_limit_to_multiples(struct number_limits *limits, const json_t *factor) {
    if (!(value_of(factor) > 0)) return false;
    struct decimal given = decimal_of(value_of(factor)), known = limits->multiple;
    if (known.digits == 0) known = given;
    int64_t unit = given.exponent < known.exponent ? given.exponent : known.exponent;
    wide one = in_units(given, unit, false), other = in_units(known, unit, false), divisor = one;
    if (one > UINT64_MAX || other > UINT64_MAX) return false;
    for (wide rest = other; rest > 0;) {
        wide remainder = divisor % rest;
        divisor = rest;
        rest = remainder;
    }
    wide common = one * (other / divisor);
    if (common <= UINT64_MAX) limits->multiple = trimmed((struct decimal){common, unit});
    return common <= UINT64_MAX;
}

/* ---- Terms ---- */

static wide digits_of(const struct number *number) {
    wide digits;
    memcpy(&digits, number->digits, sizeof digits);
    return digits;
}

static bool has_power(const struct sizes *sizes, const struct number *number, int power) {
    return count_sizes(sizes, digits_of(number), 0, power - number->fraction_count) > 0;
}

static bool may_complete_power(const struct sizes *sizes, const struct number *number) {
    for (int more = 0, scale = 1; number->power_count + more <= MOST_POWER_DIGITS;
         more++, scale *= 10)
        for (int power = number->power * scale; power < (number->power + 1) * scale; power++)
            if (has_power(sizes, number, number->is_power_negative ? -power : power) ||
                (number->phase == AFTER_E && has_power(sizes, number, -power)))
                return true;
    return false;
}

/* An exponent could bring any digits within bounds. So that 250 is not turned into 250e-1 where 100
 * is the most, we count on one only after a single whole digit, as in 2.5e-7. */
static bool may_complete_digits(const struct sizes *sizes, const struct number *number) {
    wide digits = digits_of(number);
    int spare = MOST_DIGITS - number->whole_count - number->fraction_count;
    int most_whole =
        number->phase == WHOLE && digits > 0 ? MOST_WHOLE_DIGITS - number->whole_count : 0;
    for (int whole = 0; whole <= most_whole; whole++) {
        int more = sizes->is_integer ? whole : spare;
        if (count_sizes(sizes, digits, more, whole - more - number->fraction_count)) return true;
    }
    if (sizes->is_integer || number->whole_count > 1 || digits < shifted(1, number->fraction_count))
        return false;
    int64_t lowest = sizes->least.digits      ? magnitude(sizes->least)
                     : sizes->multiple.digits ? magnitude(sizes->multiple)
                                              : LEAST_POWER;
    if (sizes->multiple.digits && lowest < magnitude(sizes->multiple))
        lowest = magnitude(sizes->multiple);
    for (int64_t power = magnitude(sizes->most); sizes->most.digits && power >= lowest; power--)
        if (count_sizes(sizes, digits, spare, power - spare - number->fraction_count)) return true;
    return false;
}

static bool is_complete(const struct sizes *sizes, const struct number *number) {
    if (number->phase == WHOLE ? digits_of(number) > INT64_MAX
                               : number->phase != FRACTION && number->phase != POWER)
        return false;
    return has_power(sizes, number, number->is_power_negative ? -number->power : number->power);
}

static bool add_digit(struct number *number, int digit) {
    if (number->phase >= AFTER_E) {
        number->phase = POWER;
        number->power = number->power * 10 + digit;
        return ++number->power_count <= MOST_POWER_DIGITS;
    }
    wide digits = digits_of(number);
    if (number->phase == WHOLE && digits == 0) return false;
    digits = digits * 10 + digit;
    memcpy(number->digits, &digits, sizeof digits);
    number->phase = number->phase <= WHOLE ? WHOLE : FRACTION;
    ++*(number->phase == WHOLE ? &number->whole_count : &number->fraction_count);
    return number->whole_count <= MOST_WHOLE_DIGITS &&
           number->whole_count + number->fraction_count <= MOST_DIGITS;
}

static bool add_byte(struct number *number, uint8_t byte, bool is_integer) {
    enum phase phase = number->phase;
    if (byte >= '0' && byte <= '9') return add_digit(number, byte - '0');
    if (byte == '.' && phase == WHOLE)
        number->phase = AFTER_POINT;
    else if ((byte == 'e' || byte == 'E') && (phase == WHOLE || phase == FRACTION))
        number->phase = AFTER_E;
    else if ((byte == '+' || byte == '-') && phase == AFTER_E)
        number->phase = AFTER_POWER_SIGN;
    number->is_power_negative = byte == '-';
    return number->phase != phase && !is_integer;
}

term number_step(struct grammar *grammar, term from, uint8_t byte) {
    struct number number = *(const struct number *)grammar_data(grammar, from);
    if (number.phase == START && byte == '-') {
        number = (struct number){.sizes = number.negative_sizes, .phase = AFTER_SIGN};
        return number.sizes ? grammar_add(grammar, TERM_NUMBER, false, number) : NEVER;
    }
    const struct sizes *sizes = grammar_data(grammar, number.sizes);
    if (!number.sizes || !add_byte(&number, byte, sizes->is_integer)) return NEVER;
    terms_spend(&grammar->terms, number.phase == AFTER_E ? 1000 : 8);
    if (!(number.phase >= AFTER_E ? may_complete_power : may_complete_digits)(sizes, &number))
        return NEVER;
    return grammar_add(grammar, TERM_NUMBER, is_complete(sizes, &number), number);
}

static term add_sizes(struct grammar *grammar, long double least, long double most,
                      struct decimal multiple, bool is_integer) {
    if (most < 0 || least > most || !terms_spend(&grammar->terms, 100)) return NEVER;
    struct sizes sizes = {decimal_of(fmaxl(least, 0)), decimal_of(most), multiple, is_integer};
    for (int digit = 0; digit <= 9; digit++) {
        struct number number = {0};
        add_digit(&number, digit);
        if (may_complete_digits(&sizes, &number))
            return terms_add_data(&grammar->terms, &sizes, sizeof sizes);
    }
    return NEVER;
}

term number_term(struct grammar *grammar, struct number_limits limits, bool is_integer) {
    long double largest = is_integer               ? INT64_MAX
                          : limits.multiple.digits ? EXACT_INTEGERS
                                                   : DBL_MAX;
    long double least = fmaxl(limits.least, -largest), most = fminl(limits.most, largest);
    /* -0 is a way to write zero only where a model may have been about to write -0.5. */
    long double least_negative = fmaxl(-most, is_integer);
    struct number number = {.sizes = add_sizes(grammar, least, most, limits.multiple, is_integer),
                            .negative_sizes = least < 0 ? add_sizes(grammar, least_negative, -least,
                                                                    limits.multiple, is_integer)
                                                        : NEVER};
    if (!number.sizes && !number.negative_sizes) return NEVER;
    return grammar_add(grammar, TERM_NUMBER, false, number);
}

uint32_t number_count(const struct grammar *grammar, term id) {
    const struct number *number = grammar_data(grammar, id);
    wide count = 0;
    for (int i = 0; i < 2; i++) {
        term side = i ? number->negative_sizes : number->sizes;
        const struct sizes *sizes = grammar_data(grammar, side);
        if (side) count += sizes->is_integer ? count_sizes(sizes, 0, MOST_WHOLE_DIGITS, 0) : PLENTY;
    }
    return count < UNBOUNDED ? (uint32_t)count : UNBOUNDED;
}
