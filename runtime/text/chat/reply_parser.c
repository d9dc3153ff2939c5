#include "runtime/text/chat/reply_parser.h"

#include "runtime/text/chat/channel_header.h"

#include <stdlib.h>
#include <utf8proc.h>

static const char replacement[] = "\xef\xbf\xbd";

void reply_parser_start(struct reply_parser *parser, const struct chat_format *format,
                        const struct conversation *conversation, ds4p_reply_callback *on_part,
                        void *user) {
    *parser = (struct reply_parser){.parts = {.on_part = on_part, .user = user}};
    if (!format) return;
    const ds4p_chat *chat = &conversation->chat;
    parser->syntax = format->reply;
    parser->has_schema = conversation->schema;
    parser->parts.streams_calls = chat->streams_calls;
    parser->parts.one_call = chat->one_call;
    if (conversation->tools && chat->tool_choice != DS4P_TOOL_CHOICE_NONE)
        parser->parts.is_out_of_memory =
            !call_rules_init(&parser->rules, format->calls, conversation->tools_by_name);
    parser->rules.keeps_spacing = keeps_reasoning(conversation);
    parser->rules.takes_bare_json &= !parser->has_schema;
    parser->has_text = conversation->reply_start && *conversation->reply_start;
    parser->has_thought = conversation->thinks && !conversation->reply_start &&
                          (!format->reply->think_open || conversation->reply_reasoning);
    parser->zone = parser->first_zone = parser->has_thought ? ZONE_REASONING : ZONE_TEXT;
    parser->skips_space = format->reply && format->reply->text_indent && !parser->has_thought &&
                          !conversation->reply_start;
}

void reply_parser_free(struct reply_parser *parser) {
    free(parser->text.items);
    call_rules_free(&parser->rules);
    call_reader_free(&parser->reader);
    parts_free(&parser->parts);
}

static bool has_channels(const struct reply_parser *parser) {
    return parser->syntax && parser->syntax->has_channels;
}

static bool trims_thinking(const struct reply_parser *parser) {
    return parser->syntax && parser->syntax->padding;
}

bool reply_parser_wants(const struct reply_parser *parser, const char *spelling) {
    const struct call_syntax *calls = parser->rules.syntax;
    return parser->is_in_call || (has_channels(parser) && is_header_marker(spelling)) ||
           (calls && (strstr(calls->open, spelling) || strstr(calls->close, spelling) ||
                      (calls->dialect == DIALECT_KEYED &&
                       strstr(calls->parameters->before_name, spelling))));
}

/* ---- Prose ---- */

static void release(struct reply_parser *parser, size_t end) {
    if (end <= parser->given) return;
    parts_give(&parser->parts,
               parser->zone == ZONE_REASONING ? DS4P_REPLY_REASONING : DS4P_REPLY_TEXT,
               parser->text.items + parser->given, end - parser->given);
    parser->given = end;
    if (parser->words_end < end) parser->words_end = end;
}

static void drop_until(struct reply_parser *parser, size_t end) {
    parser->given = parser->words_end = parser->at = end;
}

/* The reply goes on, so the calls that ended its reasoning were only rehearsed. */
static void release_rehearsal(struct reply_parser *parser) {
    struct span rehearsal = parser->rehearsal;
    if (rehearsal.end == 0) return;
    parts_drop_held(&parser->parts);
    parts_give(&parser->parts, DS4P_REPLY_REASONING, parser->text.items + rehearsal.start,
               rehearsal.end - rehearsal.start);
    parser->rehearsal = (struct span){0};
}

static void follow_markdown(struct prose *prose, char byte) {
    if (byte == '\n') {
        *prose = (struct prose){.has_words = prose->has_words, .in_fence = prose->in_fence};
        return;
    }
    bool leads = byte == '`' && (!prose->line_has_words || prose->leading_ticks > 0);
    prose->leading_ticks = leads ? prose->leading_ticks + 1 : 0;
    prose->in_fence ^= prose->leading_ticks == 3;
    prose->in_span = prose->leading_ticks < 3 && prose->in_span ^ (byte == '`');
}

/* Or it seems so: a backtick may never be matched. Those that have just closed a fence open
 * nothing, as GLM writes its call right after them. */
static bool is_in_inline_code(const struct prose *prose) {
    return prose->in_span ||
           (prose->leading_ticks > 0 && (prose->leading_ticks < 3 || prose->in_fence));
}

static bool is_in_code(const struct prose *prose) {
    return prose->in_fence || is_in_inline_code(prose);
}

/* Takes all before `end` as prose. */
static void pass(struct reply_parser *parser, size_t end) {
    for (; parser->at < end; parser->at++) {
        char byte = parser->text.items[parser->at];
        follow_markdown(&parser->prose, byte);
        if (is_among(byte, WHITE_SPACE)) continue;
        release_rehearsal(parser);
        parser->prose.has_words = parser->prose.line_has_words = true;
        parser->has_text |= parser->zone == ZONE_TEXT;
        parser->words_end = parser->at + 1;
    }
}

static void enter(struct reply_parser *parser, enum zone zone, size_t at) {
    drop_until(parser, at);
    parser->zone = zone;
    parser->prose = (struct prose){0};
    parser->has_thought |= zone == ZONE_REASONING;
}

/* White space with no words beside it is dropped. */
static void release_before_marker(struct reply_parser *parser) {
    if (parser->prose.has_words) release(parser, parser->at);
}

/* ---- Calls ---- */

static void start_call(struct reply_parser *parser, struct call_lead lead,
                       const struct scanner *after, bool starts_line) {
    release_rehearsal(parser);
    release(parser, parser->words_end);
    struct call_setting setting = {.rules = &parser->rules,
                                   .rescanned = &parser->rescanned,
                                   .may_stream = parts_may_stream(&parser->parts),
                                   .must_be_last =
                                       parser->zone == ZONE_REASONING || is_in_code(&parser->prose),
                                   .starts_line = starts_line};
    call_reader_start(&parser->reader, setting, lead, after);
    parser->is_in_call = true;
}

static bool take_call_lead(struct reply_parser *parser, struct scanner scanner) {
    bool may_open_fence = !is_in_code(&parser->prose) && parser->prose.leading_ticks == 0;
    if (!parser->rules.syntax || !scan_sees(&scanner, may_open_fence ? "<{[`" : "<{["))
        return false;
    struct call_lead lead = {0};
    if (!scan_call_lead(&scanner, &parser->rules, &lead) || is_starved(&scanner) ||
        (is_in_inline_code(&parser->prose) && !lead.is_opened))
        return false;
    start_call(parser, lead, &scanner, !parser->prose.line_has_words);
    return true;
}

static bool take_late_closer(struct reply_parser *parser, struct scanner scanner) {
    if (!parser->awaits_closer || parser->prose.in_span || parser->prose.in_fence) return false;
    if (!tag_closes_call(scan_tag(&scanner, &parser->rules)) || is_starved(&scanner)) return false;
    release(parser, parser->words_end);
    enter(parser, parser->zone, scanner.at);
    parser->awaits_closer = false;
    return true;
}

static void reject_calls(struct reply_parser *parser) {
    parts_drop_held(&parser->parts);
    if (has_channels(parser) && parser->was_analysis) enter(parser, ZONE_REASONING, parser->at);
    pass(parser, parser->reader.at);
}

/* Tells whether the call has been decided. */
static bool read_call(struct reply_parser *parser, struct scanner scanner) {
    struct call_reader *reader = &parser->reader;
    enum call_verdict verdict = call_reader_read(reader, scanner);
    if ((parser->parts.is_out_of_memory |= reader->arguments.is_out_of_memory)) return false;
    if (reader->is_streamed) parts_stream_call(&parser->parts, reader);
    if (verdict == CALL_UNDECIDED) return false;
    parser->is_in_call = false;
    if (verdict == CALL_NONE) {
        reject_calls(parser);
        return true;
    }
    parts_hold_call(&parser->parts, reader);
    if (parser->zone == ZONE_REASONING && reader->is_last) {
        struct span rest = {parser->given, scanner.end};
        if (trims_thinking(parser)) rest.end = span_trimmed(scanner.text, rest).end;
        parser->rehearsal = rest;
        drop_until(parser, scanner.end);
    } else if (verdict == CALL_CERTAIN || reader->is_last) {
        parts_give_held(&parser->parts);
        enter(parser, ZONE_TEXT, reader->at);
        parser->awaits_closer =
            !reader->is_closed && (reader->lead.is_opened || parser->awaits_closer);
    }
    scanner.at = reader->next_at;
    if (reader->next_at) start_call(parser, reader->next, &scanner, true);
    return true;
}

/* ---- Markers ---- */

/* Whether the marker that ends at `after` is being spoken of. */
static bool is_mention(const struct reply_parser *parser, const struct scanner *after) {
    const struct prose *prose = &parser->prose;
    return prose->in_fence || prose->in_span || prose->mentions_thinking ||
           (prose->line_has_words && is_among(after->text[parser->at - 1], " \"'(*") &&
            scan_sees(after, " \"'.,;:?!)*<"));
}

/* One that the thinking's own end has not claimed. */
static bool take_think_tag(struct reply_parser *parser, struct scanner scanner) {
    bool opens = scan_text(&scanner, THINK_OPEN);
    if (parser->zone == ZONE_REASONING ? !opens || parser->prose.has_words
                                       : !opens && !scan_text(&scanner, THINK_CLOSE))
        return false;
    bool stays = is_mention(parser, &scanner);
    if (is_starved(&scanner)) return false;
    if (stays) {
        parser->prose.mentions_thinking = opens;
        pass(parser, scanner.at);
        return true;
    }
    release_before_marker(parser);
    if (opens && (!parser->thinking_ends_at || parser->at < parser->thinking_ends_at)) {
        release_rehearsal(parser);
        enter(parser, ZONE_REASONING, scanner.at);
    }
    drop_until(parser, scanner.at);
    parser->skips_space = trims_thinking(parser) && !parser->prose.has_words;
    return true;
}

static bool take_header(struct reply_parser *parser, struct scanner scanner) {
    bool starts_word = parser->words_end < parser->at || !parser->prose.has_words ||
                       is_among(scanner.text[parser->at - 1], WHITE_SPACE);
    bool is_header =
        scan_header_marker(&scanner)
            ? !(parser->zone == ZONE_TEXT && parser->prose.in_span && scan_sees(&scanner, "`"))
            : starts_word && sees_recipient(scanner, &parser->rules);
    if (!is_header || is_starved(&scanner)) return false;
    release_before_marker(parser);
    parser->was_analysis = parser->zone == ZONE_REASONING;
    enter(parser, ZONE_HEADER, parser->at);
    return true;
}

/* A header that the constraint does not see must not begin an answer that it does not check. */
static bool take_constrained_header(struct reply_parser *parser, struct scanner scanner) {
    struct scanner ahead = scanner;
    if (scan_text(&ahead, parser->syntax->think_close)) return take_header(parser, scanner);
    if (!scan_header_marker(&scanner) || is_starved(&scanner)) return false;
    release(parser, parser->at);
    drop_until(parser, scanner.at);
    return true;
}

static bool take_markup(struct reply_parser *parser, const struct scanner *scanner) {
    if (parser->has_schema && parser->zone == ZONE_TEXT && parser->has_text) return false;
    if (has_channels(parser))
        return parser->is_constrained && parser->zone == ZONE_REASONING
                   ? take_constrained_header(parser, *scanner)
                   : take_header(parser, *scanner);
    if (parser->syntax && take_think_tag(parser, *scanner)) return true;
    if (!is_starved(scanner) && take_late_closer(parser, *scanner)) return true;
    return !is_starved(scanner) && take_call_lead(parser, *scanner);
}

/* ---- Zones. Each reader tells whether it came to the next zone. ---- */

static bool read_prose(struct reply_parser *parser, struct scanner scanner) {
    for (enum zone zone = parser->zone; parser->zone == zone;) {
        scanner.at = parser->at;
        *scanner.is_starved = false;
        if (parser->is_in_call) {
            if (!read_call(parser, scanner)) return false;
        } else if (scanner.at == scanner.end) {
            return false;
        } else if ((parser->skips_space &= scan_sees(&scanner, WHITE_SPACE))) {
            drop_until(parser, parser->at + 1);
        } else if (!take_markup(parser, &scanner)) {
            if (is_starved(&scanner)) return false;
            pass(parser, parser->at + 1);
        }
    }
    return true;
}

/* The first </think> ends the thinking, even within a call, as it does for a grammar. */
static bool read_thinking(struct reply_parser *parser, struct scanner scanner) {
    size_t from = parser->searched > parser->at ? parser->searched : parser->at;
    size_t length = strlen(THINK_CLOSE);
    const char *close = memmem(scanner.text + from, scanner.end - from, THINK_CLOSE, length);
    if (close) {
        scanner.end = close - scanner.text;
        scanner.ending = REPLY_ENDED;
    } else if (scanner.ending == REPLY_GOES_ON) {
        size_t begun = scanner.end - from < length ? scanner.end - from : length;
        while (memcmp(scanner.text + scanner.end - begun, THINK_CLOSE, begun) != 0) begun--;
        scanner.end -= begun;
    }
    parser->searched = scanner.end;
    read_prose(parser, scanner);
    if (!close) return false;
    release(parser, trims_thinking(parser) ? parser->words_end : parser->at);
    enter(parser, ZONE_TEXT, scanner.end + length);
    parser->skips_space = trims_thinking(parser);
    return true;
}

static bool read_header(struct reply_parser *parser, struct scanner scanner) {
    struct channel_header header = {.is_analysis = parser->was_analysis};
    scan_header(&scanner, &parser->rules, &header);
    if (is_starved(&scanner)) return false;
    bool is_call = parser->rules.syntax && header.recipient.end > header.recipient.start;
    parser->was_analysis = header.is_analysis;
    enter(parser, header.is_analysis && !is_call ? ZONE_REASONING : ZONE_TEXT, scanner.at);
    if (is_call)
        start_call(parser, (struct call_lead){.is_opened = true, .name = header.recipient},
                   &scanner, true);
    return true;
}

static struct scanner scanner_at(const struct reply_parser *parser, enum reply_end ending,
                                 bool *starved) {
    *starved = false;
    return (struct scanner){parser->text.items, parser->at, parser->text.count, ending, starved};
}

static void parse(struct reply_parser *parser, enum reply_end ending) {
    for (bool goes_on = parser->text.count > 0, starved; goes_on;) {
        struct scanner scanner = scanner_at(parser, ending, &starved);
        if (reply_parser_is_out_of_memory(parser))
            goes_on = false;
        else if (parser->zone == ZONE_HEADER)
            goes_on = read_header(parser, scanner);
        else if (parser->zone == ZONE_REASONING && !has_channels(parser))
            goes_on = read_thinking(parser, scanner);
        else
            goes_on = read_prose(parser, scanner);
    }
}

/* ---- Bytes ---- */

static void add_character(struct reply_parser *parser, const void *bytes, size_t length) {
    if (!list_reserve(&parser->text, length)) {
        parser->parts.is_out_of_memory = true;
        return;
    }
    memcpy(parser->text.items + parser->text.count, bytes, length);
    parser->text.count += length;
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
        add_character(parser, parser->partial, parser->partial_count);
    parser->partial_count = 0;
}

/* Whether markup that came next would take the white space before it along. */
static bool may_lose_space(const struct reply_parser *parser) {
    return parser->rules.syntax || (parser->syntax && !parser->prose.has_words) ||
           (parser->zone == ZONE_REASONING && trims_thinking(parser));
}

void reply_parser_add(struct reply_parser *parser, const char *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) add_byte(parser, bytes[i]);
    parse(parser, REPLY_GOES_ON);
    release(parser, may_lose_space(parser) ? parser->words_end : parser->at);
}

/* ---- The end ---- */

/* Whether what could not be decided, when the reply was cut, is markup. */
static bool was_cut_in_markup(const struct reply_parser *parser) {
    if (parser->zone != ZONE_TEXT) return parser->zone == ZONE_HEADER;
    if (parser->prose.in_fence) return false;
    if (parser->is_in_call) return true;
    if (!parser->rules.syntax || parser->at == parser->text.count) return false;
    bool starved;
    struct scanner scanner = scanner_at(parser, REPLY_CUT, &starved), ahead = scanner;
    struct call_lead lead = {0};
    scan_call_lead(&ahead, &parser->rules, &lead);
    size_t length = scanner.end - scanner.at;
    const char *open = parser->rules.syntax->open;
    return lead.has_tag ||
           (length < strlen(open) && (length > 1 || !parser->prose.line_has_words) &&
            memcmp(scanner.text + scanner.at, open, length) == 0);
}

void reply_parser_end(struct reply_parser *parser, enum reply_end ending) {
    bool is_undecided = parser->is_in_call || parser->at < parser->text.count;
    if (ending == REPLY_CUT && is_undecided) parser->partial_count = 0;
    abandon_partial(parser);
    parse(parser, ending);
    if (ending == REPLY_CUT && was_cut_in_markup(parser)) {
        release_rehearsal(parser);
        release(parser, parser->words_end);
        drop_until(parser, parser->text.count);
    }
    parser->is_in_call = false;
    pass(parser, parser->text.count);
    if (ending == REPLY_ENDED) {
        parts_give_held(&parser->parts);
        parser->rehearsal = (struct span){0};
    }
    release_rehearsal(parser);
    if (parser->prose.has_words || parser->parts.call_count == 0) release(parser, parser->at);
    parts_end(&parser->parts);
}

static bool has_answer(const struct reply_parser *parser) {
    return parser->has_text || parser->parts.call_count > 0 || parser->parts.has_started;
}

static void ignore_part(void *user, const ds4p_reply_part *part) {
    (void)user, (void)part;
}

bool reply_parser_would_answer(const struct reply_parser *parser) {
    if (has_answer(parser)) return true;
    struct reply_parser trial = {.syntax = parser->syntax,
                                 .rules = parser->rules,
                                 .has_schema = parser->has_schema,
                                 .is_constrained = parser->is_constrained,
                                 .thinking_ends_at = parser->thinking_ends_at,
                                 .text = parser->text,
                                 .zone = parser->first_zone,
                                 .parts.on_part = ignore_part};
    reply_parser_end(&trial, REPLY_ENDED);
    bool answers = has_answer(&trial);
    /* The text and the rules are borrowed. */
    call_reader_free(&trial.reader);
    parts_free(&trial.parts);
    return answers;
}
