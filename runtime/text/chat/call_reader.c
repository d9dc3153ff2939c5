#include "runtime/text/chat/call_reader.h"

#include "runtime/text/chat/call_object.h"
#include "runtime/text/grammar/schema.h"

/* What a phase comes to. */
enum step { STEP_ON, STEP_STARVED, STEP_NO_CALL };

void call_reader_free(struct call_reader *reader) {
    json_decref(reader->name);
    json_decref(reader->keys);
    prompt_free(&reader->arguments);
    prompt_free(&reader->object);
}

static bool is_object(const struct call_reader *reader) {
    return reader->lead.head.kind == TAG_NONE && !reader->setting.rules->syntax->is_addressed;
}

static bool began_well(const struct call_reader *reader) {
    const struct call_syntax *syntax = reader->setting.rules->syntax;
    const struct call_lead *lead = &reader->lead;
    return lead->is_opened && !lead->is_slipped && !lead->is_fenced && !lead->head.is_misspelt &&
           lead->is_listed == (syntax->before_first != NULL) &&
           (lead->head.kind == TAG_CALL) == (syntax->parameters != NULL) &&
           lead->head.dialect == syntax->dialect;
}

static void begin_arguments(struct call_reader *reader) {
    reader->is_streamed =
        reader->setting.may_stream && !reader->setting.must_be_last && began_well(reader);
}

static void begin_json(struct call_reader *reader, enum call_phase phase, size_t at) {
    reader->phase = phase;
    reader->mender =
        (struct json_mender){.gap = at, .keeps_spacing = reader->setting.rules->keeps_spacing};
}

void call_reader_start(struct call_reader *reader, struct call_setting setting,
                       struct call_lead lead, const struct scanner *scanner) {
    call_reader_free(reader);
    setting.must_be_last |= lead.is_quoted;
    *reader = (struct call_reader){.setting = setting, .lead = lead, .at = scanner->at};
    if (lead.name.end == lead.name.start) {
        begin_json(reader, PHASE_OBJECT, scanner->at);
        return;
    }
    reader->name = json_string_nocheck(name_at(scanner->text, lead.name).text);
    reader->keys = json_object();
    reader->arguments.is_out_of_memory = !reader->name || !reader->keys;
}

static const json_t *tool_schema(const struct call_reader *reader) {
    const json_t *tools = reader->setting.rules->tools;
    return json_object_get(json_object_get(tools, json_string_value(reader->name)), "parameters");
}

/* ---- Parameters in tags ---- */

static unsigned parameter_types(const struct call_reader *reader, struct tag tag, const char *key) {
    if (tag.says_text) return STRING_TYPE;
    if (tag.says_json) return ANY_TYPE & ~(unsigned)STRING_TYPE;
    return schema_member_types(tool_schema(reader), key, NULL);
}

/* Whether a line break on each side of the value is markup, as Qwen has it. */
static bool is_padded(const struct call_reader *reader, enum dialect dialect, struct tag tag) {
    const struct parameter_syntax *own = reader->setting.rules->syntax->parameters;
    return dialect == DIALECT_PLAIN && (tag.has_equals || !own || *own->padding);
}

static enum step begin_parameter(struct call_reader *reader, struct scanner *scanner,
                                 struct scanner after, struct tag tag) {
    enum dialect dialect = reader->lead.head.dialect == DIALECT_DSML ? DIALECT_DSML : tag.dialect;
    if (is_padded(reader, dialect, tag)) scan_text(&after, "\n");
    if (is_starved(scanner)) return STEP_STARVED;
    *scanner = after;
    struct prompt *out = &reader->arguments;
    struct name key = name_at(scanner->text, tag.name);
    begin_arguments(reader);
    prompt_text(out, out->text.count ? ", " : "{");
    prompt_quoted(out, key.text, strchr(key.text, '\0'));
    prompt_text(out, ": ");
    out->is_out_of_memory |= json_object_set_new_nocheck(reader->keys, key.text, json_null()) != 0;
    reader->phase = PHASE_PARAMETER;
    reader->search =
        (struct parameter_search){.rules = reader->setting.rules,
                                  .opening = tag,
                                  .dialect = dialect,
                                  .is_padded = is_padded(reader, dialect, tag),
                                  .properties = json_object_get(tool_schema(reader), "properties"),
                                  .given = reader->keys,
                                  .start = scanner->at,
                                  .at = scanner->at,
                                  .rescanned = reader->setting.rescanned};
    reader->value =
        (struct parameter_value){.start = scanner->at,
                                 .out_start = out->text.count,
                                 .types = parameter_types(reader, tag, key.text),
                                 .says_json = tag.says_json,
                                 .is_streamed = reader->is_streamed,
                                 .mender.keeps_spacing = reader->setting.rules->keeps_spacing};
    return STEP_ON;
}

static enum step read_parameter(struct call_reader *reader, struct scanner *scanner) {
    bool is_whole = parameter_find_end(&reader->search, *scanner);
    reader->settled = parameter_value_write(&reader->value, scanner->text,
                                            parameter_certain_end(&reader->search, scanner->text),
                                            is_whole, &reader->arguments);
    if (!is_whole) return STEP_STARVED;
    scanner->at = reader->search.mark.next;
    reader->phase = PHASE_BODY;
    return STEP_ON;
}

static bool sees_next_header(const struct call_reader *reader, struct scanner scanner) {
    return reader->setting.rules->syntax->is_addressed && scan_text(&scanner, "<|");
}

static enum step read_body(struct call_reader *reader, struct scanner *scanner) {
    bool is_first = reader->arguments.text.count == 0;
    struct scanner ahead = *scanner;
    if (scan_space(&ahead) == LONGEST_GAP) {
        *scanner = ahead;
        return STEP_ON;
    }
    bool opens_fence = is_first && !reader->lead.is_fenced && scan_text(&ahead, "```");
    if (opens_fence) {
        scan_while(&ahead, LETTERS, LONGEST_GAP);
        scan_space(&ahead);
    }
    if (is_first && scan_peek(&ahead) == '{' && !is_starved(scanner)) {
        *scanner = ahead;
        reader->lead.is_fenced |= opens_fence;
        begin_arguments(reader);
        begin_json(reader, PHASE_ARGUMENTS, scanner->at);
        return STEP_ON;
    }
    bool is_over = scan_peek(&ahead) == END_OF_TEXT || sees_next_header(reader, ahead);
    struct tag tag = scan_tag(&ahead, reader->setting.rules);
    if (is_starved(scanner)) return STEP_STARVED;
    if (tag_opens(tag, TAG_PARAMETER)) return begin_parameter(reader, scanner, ahead, tag);
    if (is_first && !is_over && !tag_closes_call(tag)) return STEP_NO_CALL;
    prompt_text(&reader->arguments, is_first ? "{}" : "}");
    reader->phase = PHASE_TAIL;
    return STEP_ON;
}

/* ---- JSON ---- */

static bool sees_call(const struct call_reader *reader, struct scanner scanner, bool needs_tag) {
    struct call_lead lead = {0};
    return scan_call_lead(&scanner, reader->setting.rules, &lead) && (lead.has_tag || !needs_tag);
}

/* Whether the markup that follows a call is next. */
static bool sees_tail(const struct call_reader *reader, struct scanner scanner) {
    struct scanner ahead = scanner;
    return scan_peek(&scanner) == END_OF_TEXT || sees_next_header(reader, scanner) ||
           tag_closes_call(scan_tag(&ahead, reader->setting.rules)) ||
           sees_call(reader, scanner, true);
}

/* No sound string has a line break, so one that comes before the call's end lacks its quote. */
static bool string_overruns(const struct call_reader *reader, struct scanner scanner) {
    if (!reader->mender.quote || scan_peek(&scanner) != '\n') return false;
    scan_space(&scanner);
    struct scanner ahead = scanner;
    if (!tag_closes_call(scan_tag(&ahead, reader->setting.rules)))
        return sees_call(reader, scanner, true);
    scan_space(&ahead);
    return sees_tail(reader, ahead);
}

static bool lacks_only_brackets(const struct call_reader *reader, struct scanner scanner) {
    return json_mender_may_close(&reader->mender) &&
           (sees_tail(reader, scanner) || sees_call(reader, scanner, false) ||
            (reader->lead.is_listed && scan_sees(&scanner, "]")) ||
            (reader->lead.is_fenced && scan_text(&scanner, "```")));
}

static enum mending mend(struct call_reader *reader, struct scanner *scanner, struct prompt *out) {
    enum mending mending = MENDING_ON;
    while (mending == MENDING_ON) {
        bool overruns = string_overruns(reader, *scanner);
        if (is_starved(scanner)) return MENDING_STARVED;
        mending = overruns ? MENDING_STUCK : json_mend(&reader->mender, scanner, out);
    }
    reader->is_whole |= mending == MENDING_DONE;
    if (mending != MENDING_STUCK) return mending;
    bool closes = lacks_only_brackets(reader, *scanner);
    if (is_starved(scanner)) return MENDING_STARVED;
    scanner->at = reader->mender.gap;
    if (closes) json_mender_close(&reader->mender, 0, out);
    return closes ? MENDING_DONE : MENDING_STUCK;
}

static enum step read_arguments(struct call_reader *reader, struct scanner *scanner) {
    struct prompt *out = &reader->arguments;
    enum mending mending = mend(reader, scanner, out);
    /* The last brace waits for any strays. */
    if (!out->is_out_of_memory) reader->settled = out->text.count - (mending == MENDING_DONE);
    if (mending == MENDING_STARVED) return STEP_STARVED;
    if (mending == MENDING_DONE) {
        reader->phase = is_object(reader) ? PHASE_STRAYS : PHASE_TAIL;
        return STEP_ON;
    }
    if (!reader->is_streamed) return STEP_NO_CALL;
    json_mender_close(&reader->mender, 1, out);
    if (reader->mender.place == AFTER_VALUE) prompt_text(out, ", ");
    prompt_text(out, "\"" UNPARSED_KEY "\": \"");
    reader->phase = PHASE_UNPARSED;
    return STEP_ON;
}

static enum step read_unparsed(struct call_reader *reader, struct scanner *scanner) {
    size_t start = scanner->at;
    for (;; scanner->at++) {
        int byte = scan_peek(scanner);
        if (byte == END_OF_TEXT) break;
        if (byte == '<' && (sees_tail(reader, *scanner) || is_starved(scanner))) break;
        if (byte == '{' && reader->lead.is_listed &&
            (sees_call(reader, *scanner, false) || is_starved(scanner)))
            break;
    }
    prompt_escaped(&reader->arguments, scanner->text + start, scanner->text + scanner->at);
    reader->settled = reader->arguments.text.count;
    if (is_starved(scanner)) return STEP_STARVED;
    prompt_text(&reader->arguments, "\"}");
    reader->phase = PHASE_TAIL;
    return STEP_ON;
}

static enum step read_strays(struct call_reader *reader, struct scanner *scanner) {
    if (reader->object.text.count == 0) {
        struct scanner ahead = *scanner;
        scan_space(&ahead);
        bool has_comma = scan_text(&ahead, ",");
        scan_space(&ahead);
        bool has_strays = has_comma && scan_sees(&ahead, "\"");
        if (is_starved(scanner)) return STEP_STARVED;
        if (!has_strays) {
            reader->phase = PHASE_TAIL;
            return STEP_ON;
        }
        prompt_text(&reader->object, "{");
        reader->mender = (struct json_mender){
            .gap = scanner->at, .place = AFTER_OPENING, .depth = 1, .closers = "}"};
    }
    enum mending mending = mend(reader, scanner, &reader->object);
    if (mending == MENDING_STARVED) return STEP_STARVED;
    reader->is_odd = mending != MENDING_DONE || reader->object.is_out_of_memory ||
                     call_object_add_strays(reader->object.text.items,
                                            json_object_get(tool_schema(reader), "properties"),
                                            &reader->arguments);
    reader->phase = PHASE_TAIL;
    return STEP_ON;
}

static enum step read_object(struct call_reader *reader, struct scanner *scanner) {
    enum mending mending = mend(reader, scanner, &reader->object);
    if (mending == MENDING_STARVED) return STEP_STARVED;
    if (mending == MENDING_STUCK || reader->object.is_out_of_memory) return STEP_NO_CALL;
    struct call_object call = call_object_read(reader->object.text.items, &reader->arguments);
    reader->name = call.name;
    reader->is_odd = call.has_others;
    reader->has_name_only = !call.has_arguments;
    reader->phase = PHASE_TAIL;
    return call.name ? STEP_ON : STEP_NO_CALL;
}

/* ---- The tail ---- */

enum closer { NO_CLOSER, CLOSER_OF_CALL, CLOSER_OF_BLOCK, CLOSER_OF_LIST, CLOSER_OF_FENCE, SPARE };

static enum closer scan_closer(const struct call_reader *reader, struct scanner *scanner) {
    scan_space(scanner);
    if (reader->lead.is_fenced && scan_text(scanner, "```"))
        return scan_sees(scanner, LETTERS) ? NO_CLOSER : CLOSER_OF_FENCE;
    if (reader->lead.head.kind == TAG_NONE && !reader->is_closed) {
        if (scan_text(scanner, "]")) return CLOSER_OF_LIST;
        if (scan_text(scanner, "}")) return SPARE;
        if (scan_text(scanner, ",")) {
            scan_space(scanner);
            return scan_sees(scanner, "{]") ? SPARE : NO_CLOSER;
        }
    }
    struct scanner before = *scanner;
    struct tag tag = scan_tag(scanner, reader->setting.rules);
    if (tag_closes_call(tag)) return tag.kind == TAG_CALL ? CLOSER_OF_CALL : CLOSER_OF_BLOCK;
    if (tag.closes) return reader->is_closed ? NO_CLOSER : SPARE;
    if (!tag_opens(tag, TAG_CALLS) || sees_call(reader, before, true)) return NO_CLOSER;
    /* It opens nothing, so it was meant to close. */
    struct scanner after = *scanner;
    scan_space(&after);
    return !reader->is_closed || scan_peek(&after) == END_OF_TEXT ? CLOSER_OF_BLOCK : NO_CLOSER;
}

static void skip_closers(struct call_reader *reader, struct scanner *scanner) {
    for (struct scanner ahead = *scanner;; *scanner = ahead) {
        enum closer closer = scan_closer(reader, &ahead);
        if (closer == NO_CLOSER || is_starved(scanner)) return;
        reader->is_whole |= closer == CLOSER_OF_CALL || closer == CLOSER_OF_BLOCK;
        reader->is_closed |=
            closer == CLOSER_OF_BLOCK || (closer == CLOSER_OF_LIST && reader->lead.is_opened);
        reader->lead.is_listed &= closer != CLOSER_OF_LIST;
        reader->lead.is_fenced &= closer != CLOSER_OF_FENCE;
    }
}

/* The less of the format's own markup it has, the more else must speak for it. */
static bool is_plausible(const struct call_reader *reader) {
    const struct call_lead *lead = &reader->lead;
    if (reader->is_streamed) return true;
    if (!reader->is_whole && (!lead->is_opened || reader->setting.must_be_last)) return false;
    if (reader->is_odd && (!lead->is_opened || lead->is_slipped)) return false;
    if (lead->is_opened || !is_object(reader)) return true;
    return json_object_get(reader->setting.rules->tools, json_string_value(reader->name)) &&
           (!reader->has_name_only || reader->is_closed);
}

/* For a reply that was cut within the tail: whether the next call of the block had begun. */
static bool had_gone_on(const struct call_reader *reader, struct scanner scanner) {
    return reader->is_whole && (scan_sees(&scanner, "{,") ||
                                (scan_text(&scanner, "<") && scan_peek(&scanner) != END_OF_TEXT &&
                                 !scan_sees(&scanner, "/")));
}

static enum call_verdict read_tail(struct call_reader *reader, struct scanner *scanner) {
    skip_closers(reader, scanner);
    const struct call_lead *lead = &reader->lead;
    struct scanner start = *scanner;
    scan_space(&start);
    struct scanner ahead = start;
    reader->next = (struct call_lead){.is_opened = lead->is_opened && !reader->is_closed,
                                      .is_slipped = lead->is_slipped,
                                      .is_fenced = lead->is_fenced,
                                      .is_quoted = lead->is_quoted && lead->is_fenced,
                                      .is_listed = lead->is_listed && !reader->is_closed};
    reader->is_last = scan_peek(&ahead) == END_OF_TEXT;
    reader->next_at = scan_call_lead(&ahead, reader->setting.rules, &reader->next) ? ahead.at : 0;
    bool is_certain =
        !reader->setting.must_be_last && (lead->is_opened || reader->is_closed ||
                                          (!is_object(reader) && reader->setting.starts_line));
    if (is_starved(scanner)) {
        if (scanner->ending != REPLY_CUT || !is_certain || !is_plausible(reader) ||
            !(reader->is_closed || had_gone_on(reader, start)))
            return CALL_UNDECIDED;
        reader->is_last = true;
        reader->next_at = 0;
    }
    if (!is_plausible(reader) || !(is_certain || reader->is_last || reader->next_at))
        return CALL_NONE;
    if (reader->is_last) scanner->at = scanner->end;
    reader->settled = reader->arguments.text.count;
    return is_certain ? CALL_CERTAIN : CALL_IF_LAST;
}

enum call_verdict call_reader_read(struct call_reader *reader, struct scanner scanner) {
    static enum step (*const phases[])(struct call_reader *, struct scanner *) = {
        [PHASE_BODY] = read_body,           [PHASE_PARAMETER] = read_parameter,
        [PHASE_ARGUMENTS] = read_arguments, [PHASE_STRAYS] = read_strays,
        [PHASE_UNPARSED] = read_unparsed,   [PHASE_OBJECT] = read_object};
    scanner.at = reader->at;
    enum step step = STEP_ON;
    while (step == STEP_ON && reader->phase != PHASE_TAIL) {
        step = reader->arguments.is_out_of_memory ? STEP_STARVED
                                                  : phases[reader->phase](reader, &scanner);
        reader->arguments.is_out_of_memory |= reader->object.is_out_of_memory;
    }
    enum call_verdict verdict = step == STEP_NO_CALL ? CALL_NONE : CALL_UNDECIDED;
    if (step == STEP_ON) verdict = read_tail(reader, &scanner);
    reader->at = scanner.at;
    return verdict;
}
