/* Reads characters a byte at a time, in UTF-8 and with JSON's escapes. A token may end inside a
 * character, so this also tells which characters an unfinished one may turn out to be. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LAST_CODE = 0x10ffff, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff };

/* The part of a character that has been read; zero for none. */
typedef uint32_t reading;

struct code_range {
    uint32_t low, high;
};

/* False if `byte` cannot come next. If it leaves `*state` zero, it has completed `*code`. */
bool character_read(reading *state, uint8_t byte, bool is_json, uint32_t *code);
/* Gives the number of ranges, which may include surrogates although none is ever read. */
size_t character_ranges(reading state, struct code_range ranges[2]);
bool character_is_escape(reading state);
/* The same state for all those in UTF-8 that need as many more bytes, and can only end up in
 * `alike`. */
reading character_blur(reading state, struct code_range alike);
