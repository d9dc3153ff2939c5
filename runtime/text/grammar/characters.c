#include "runtime/text/grammar/characters.h"

#include <string.h>

enum { FIRST_LOW_SURROGATE = 0xdc00, FIRST_PAIRED = 0x10000 };

/* The UTF-8 forms are numbered by their length. */
enum form { NONE, BACKSLASH, UTF8_2, UTF8_3, UTF8_4, HEX, SECOND_HEX };

struct partial {
    enum form form;
    uint32_t left; /* bytes; SECOND_HEX counts its `\u` too */
    uint32_t bits;
};

static uint32_t least_code(enum form form) {
    return form == UTF8_2 ? 0x80 : form == UTF8_3 ? 0x800 : FIRST_PAIRED;
}

static reading pack(struct partial partial) {
    return partial.bits << 6 | partial.left << 3 | partial.form;
}

static struct partial unpack(reading state) {
    return (struct partial){state & 7, state >> 3 & 7, state >> 6};
}

static struct code_range starting_with(uint32_t bits, uint32_t more) {
    return (struct code_range){bits << more, ((bits + 1) << more) - 1};
}

static bool clip(struct code_range *range, uint32_t low, uint32_t high) {
    if (range->low < low) range->low = low;
    if (range->high > high) range->high = high;
    return range->low <= range->high;
}

static uint32_t paired(uint32_t first, uint32_t second) {
    return FIRST_PAIRED + ((first & 0x3ff) << 10 | (second & 0x3ff));
}

static size_t ranges_of(struct partial partial, struct code_range ranges[2]) {
    if (partial.form == BACKSLASH) {
        ranges[0] = (struct code_range){0, LAST_CODE};
        return 1;
    }
    if (partial.form == HEX) {
        struct code_range firsts = ranges[0] = starting_with(partial.bits, 4 * partial.left);
        if (!clip(&firsts, FIRST_SURROGATE, FIRST_LOW_SURROGATE - 1)) return 1;
        ranges[1] = (struct code_range){paired(firsts.low, 0), paired(firsts.high, 0x3ff)};
        return 2;
    }
    if (partial.form == SECOND_HEX) {
        struct code_range both =
            starting_with(partial.bits, 4 * (partial.left < 4 ? partial.left : 4));
        struct code_range seconds = {both.low & 0xffff, both.high & 0xffff};
        if (!clip(&seconds, FIRST_LOW_SURROGATE, LAST_SURROGATE)) return 0;
        ranges[0] = (struct code_range){paired(both.low >> 16, seconds.low),
                                        paired(both.low >> 16, seconds.high)};
        return 1;
    }
    ranges[0] = starting_with(partial.bits, 6 * partial.left);
    return clip(ranges, least_code(partial.form), LAST_CODE);
}

size_t character_ranges(reading state, struct code_range ranges[2]) {
    return ranges_of(unpack(state), ranges);
}

bool character_is_escape(reading state) {
    return unpack(state).form == BACKSLASH || unpack(state).form >= HEX;
}

reading character_blur(reading state, struct code_range alike) {
    struct partial partial = unpack(state);
    if (character_is_escape(state)) return state;
    uint32_t more = 6 * partial.left;
    struct code_range own = starting_with(partial.bits, more);
    clip(&alike, least_code(partial.form), LAST_CODE);
    if (own.low >= alike.low && own.high <= alike.high)
        partial.bits = (alike.low + (1u << more) - 1) >> more;
    return pack(partial);
}

static bool read_first(struct partial *partial, uint8_t byte, bool is_json) {
    if (byte < 0x80) {
        *partial = (struct partial){.bits = byte};
        if (is_json && byte == '\\') *partial = (struct partial){BACKSLASH, 1, 0};
        return !is_json || (byte >= ' ' && byte != '"');
    }
    uint32_t length = byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
    *partial = (struct partial){length, length - 1, byte & (0x7f >> length)};
    return byte >= 0xc0 && byte < 0xf8;
}

static bool read_escape(struct partial *partial, uint8_t byte) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, byte, sizeof letters - 1);
    *partial =
        letter ? (struct partial){.bits = meanings[letter - letters]} : (struct partial){HEX, 4, 0};
    return letter || byte == 'u';
}

static bool read_hex(struct partial *partial, uint8_t byte) {
    static const char digits[] = "0123456789abcdefABCDEF";
    if (partial->left-- > 4) return byte == (partial->left == 5 ? '\\' : 'u');
    const char *digit = memchr(digits, byte, sizeof digits - 1);
    if (!digit) return false;
    partial->bits = partial->bits << 4 | (digit - digits - (digit - digits < 16 ? 0 : 6));
    if (partial->form == HEX && partial->left == 0 && partial->bits >> 10 == FIRST_SURROGATE >> 10)
        *partial = (struct partial){SECOND_HEX, 6, partial->bits & 0x3ff};
    return true;
}

static bool read_more(struct partial *partial, uint8_t byte) {
    if (partial->form == BACKSLASH) return read_escape(partial, byte);
    if (partial->form >= HEX) return read_hex(partial, byte);
    partial->bits = partial->bits << 6 | (byte & 0x3f);
    partial->left--;
    return byte >> 6 == 2;
}

bool character_read(reading *state, uint8_t byte, bool is_json, uint32_t *code) {
    struct partial partial = unpack(*state);
    if (!(*state ? read_more(&partial, byte) : read_first(&partial, byte, is_json))) return false;
    struct code_range ranges[2] = {{partial.bits, partial.bits}};
    if (partial.form != NONE && ranges_of(partial, ranges) == 0) return false;
    *state = partial.left > 0 ? pack(partial) : 0;
    *code = ranges[0].low;
    return *state || *code < FIRST_SURROGATE || *code > LAST_SURROGATE;
}
