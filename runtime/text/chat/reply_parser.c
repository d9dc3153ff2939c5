#include "runtime/text/chat/reply_parser.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static const char replacement[] = "\xef\xbf\xbd";

void reply_parser_start(struct reply_parser *parser, bool thinks) {
    const struct reply_syntax *syntax = thinks ? parser->format->reply : NULL;
    parser->zone = syntax ? syntax->start : ZONE_TEXT;
    for (size_t i = 0; syntax && i < MOST_MARKERS && syntax->markers[i].text; i++)
        parser->markers[parser->marker_count++] = syntax->markers[i];
    if (parser->tools)
        parser->markers[parser->marker_count++] = (struct marker){
            parser->format->calls->open, ZONE_OPENING | ZONE_TEXT | ZONE_HIDDEN, ZONE_CALLS, true};
}

void reply_parser_free(struct reply_parser *parser) {
    free(parser->pending.items);
}

bool reply_parser_wants(const struct reply_parser *parser, const char *spelling) {
    for (size_t i = 0; i < parser->marker_count; i++)
        if (parser->markers[i].from & parser->zone && strstr(parser->markers[i].text, spelling))
            return true;
    return parser->zone == ZONE_CALLS;
}

static bool is_space(char byte) {
    return byte && strchr(WHITE_SPACE, byte);
}

static size_t without_last_spaces(const char *text, size_t length) {
    while (length > 0 && is_space(text[length - 1])) length--;
    return length;
}

static void give(const struct reply_parser *parser, ds4p_reply_part_kind kind, const char *text,
                 size_t length) {
    if (length > 0) parser->on_part(parser->user, &(ds4p_reply_part){kind, text, length, NULL});
}

/* Gives out the first `length` pending bytes, and forgets `dropped` more. */
static void release(struct reply_parser *parser, size_t length, size_t dropped) {
    if (length + dropped == 0) return;
    if (parser->zone != ZONE_HIDDEN)
        give(parser, parser->zone == ZONE_REASONING ? DS4P_REPLY_REASONING : DS4P_REPLY_TEXT,
             parser->pending.items, length);
    parser->pending.count -= length + dropped;
    memmove(parser->pending.items, parser->pending.items + length + dropped, parser->pending.count);
}

/* How many of the last pending bytes are the first of `text`. */
static size_t overlap(const struct reply_parser *parser, const char *text) {
    if (parser->pending.count == 0) return 0;
    const char *end = parser->pending.items + parser->pending.count;
    size_t length = strnlen(text, parser->pending.count);
    while (length > 0 && memcmp(end - length, text, length) != 0) length--;
    return length;
}

/* The pending bytes that no marker can yet claim, with the white space that it would trim. */
static size_t unclaimed(const struct reply_parser *parser) {
    size_t least = parser->pending.count;
    for (size_t i = 0; i < parser->marker_count && parser->zone != ZONE_CALLS; i++) {
        const struct marker *marker = &parser->markers[i];
        if (!(marker->from & parser->zone)) continue;
        size_t before = parser->pending.count - overlap(parser, marker->text);
        if (marker->trims) before = without_last_spaces(parser->pending.items, before);
        if (before < least) least = before;
    }
    return parser->zone == ZONE_CALLS ? 0 : least;
}

static void follow_markers(struct reply_parser *parser) {
    for (size_t i = 0; i < parser->marker_count; i++) {
        const struct marker *marker = &parser->markers[i];
        size_t length = strlen(marker->text);
        if (!(marker->from & parser->zone) || overlap(parser, marker->text) < length) continue;
        size_t before = parser->pending.count - length;
        if (marker->trims) before = without_last_spaces(parser->pending.items, before);
        /* Calls keep their marker, since they may turn out to be text. */
        bool opens_calls = marker->to == ZONE_CALLS;
        release(parser, before, opens_calls ? 0 : parser->pending.count - before);
        parser->zone = marker->to;
        parser->skips_space = marker->trims && !opens_calls;
        return;
    }
    if (parser->zone == ZONE_OPENING && unclaimed(parser) > 0) parser->zone = ZONE_TEXT;
}

static void add_character(struct reply_parser *parser, const char *bytes, size_t length) {
    if (parser->skips_space && is_space(bytes[0])) return;
    parser->skips_space = false;
    /* Calls are read as a string. */
    if (parser->zone == ZONE_CALLS && !bytes[0]) length = strlen(bytes = replacement);
    if (!list_reserve(&parser->pending, length + 1)) {
        parser->is_out_of_memory = true;
        return;
    }
    memcpy(parser->pending.items + parser->pending.count, bytes, length);
    parser->pending.count += length;
    if (parser->zone != ZONE_CALLS) follow_markers(parser);
}

static void abandon_partial(struct reply_parser *parser) {
    if (parser->partial_count > 0) add_character(parser, replacement, strlen(replacement));
    parser->partial_count = 0;
}

static void add_byte(struct reply_parser *parser, unsigned char byte) {
    if ((byte & 0xc0) != 0x80) abandon_partial(parser);
    parser->partial[parser->partial_count++] = byte;
    if ((int)parser->partial_count < utf8proc_utf8class[parser->partial[0]]) return;
    utf8proc_int32_t character;
    if (utf8proc_iterate(parser->partial, (utf8proc_ssize_t)parser->partial_count, &character) < 0)
        abandon_partial(parser);
    else
        add_character(parser, (const char *)parser->partial, parser->partial_count);
    parser->partial_count = 0;
}

void reply_parser_add(struct reply_parser *parser, const char *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) add_byte(parser, bytes[i]);
    release(parser, unclaimed(parser), 0);
}

static void give_call(struct reply_parser *parser, const json_t *call) {
    struct prompt arguments = {0};
    prompt_json(&arguments, json_object_get(call, "arguments"), 0);
    parser->is_out_of_memory |= arguments.is_out_of_memory;
    if (!arguments.is_out_of_memory)
        parser->on_part(parser->user,
                        &(ds4p_reply_part){DS4P_REPLY_CALL, arguments.text.items,
                                           arguments.text.count, member_text(call, "name")});
    prompt_free(&arguments);
}

/* Whatever lies between sound calls is text. */
static void give_calls(struct reply_parser *parser) {
    const struct call_syntax *syntax = parser->format->calls;
    parser->pending.items[parser->pending.count] = '\0';
    const char *text = parser->pending.items;
    for (const char *open = text; (open = strstr(open, syntax->open));) {
        const char *end = open;
        json_t *calls = read_calls(syntax, parser->tools, &end);
        if (!calls) {
            open++;
            continue;
        }
        give(parser, DS4P_REPLY_TEXT, text, without_last_spaces(text, open - text));
        for (size_t i = 0; i < json_array_size(calls); i++)
            give_call(parser, json_array_get(calls, i));
        json_decref(calls);
        open = text = end;
    }
    if (text[strspn(text, WHITE_SPACE)]) give(parser, DS4P_REPLY_TEXT, text, strlen(text));
    parser->pending.count = 0;
}

void reply_parser_end(struct reply_parser *parser) {
    abandon_partial(parser);
    if (parser->zone == ZONE_CALLS)
        give_calls(parser);
    else
        release(parser, parser->pending.count, 0);
}
