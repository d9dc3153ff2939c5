#include "runtime/text/chat/parameter_value.h"

#include "runtime/text/grammar/schema.h"
#include "runtime/text/prompt/prompt_json.h"

/* So much of a value is held back: a number or constant is shorter, and so is most text that only
 * starts like JSON. */
enum { HELD_BYTES = 64 };

/* False if the text is no JSON that the value may be. */
static bool write_literal(const struct parameter_value *value, const char *text, size_t end,
                          struct prompt *out) {
    struct span span = span_trimmed(text, (struct span){value->start, end});
    const char *constant = json_constant(text, span);
    const char *literal = constant ? constant : text + span.start;
    size_t length = constant ? strlen(constant) : span.end - span.start;
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *parsed =
        memchr(literal, '\0', length) ? NULL : json_loadb(literal, length, flags, NULL);
    if (!parsed && !(value->types & STRING_TYPE) && !memchr(literal, '\0', length))
        parsed = json_loadb(literal, length, flags | JSON_DECODE_INT_AS_REAL, NULL);
    bool fits = parsed && (json_is_string(parsed) ? value->says_json
                                                  : !(value->types & STRING_TYPE) ||
                                                        value_type(parsed) & value->types);
    json_decref(parsed);
    if (fits) prompt_text_part(out, literal, literal + length);
    return fits;
}

static void start_text(struct parameter_value *value, struct prompt *out) {
    value->form = VALUE_TEXT;
    value->at = value->start;
    out->text.count = value->out_start;
    prompt_text(out, "\"");
}

static void choose_form(struct parameter_value *value, const char *text, size_t end, bool is_whole,
                        struct prompt *out) {
    bool is_long = end - value->start > HELD_BYTES, may_be_text = value->types & STRING_TYPE;
    struct span head =
        span_trimmed(text, (struct span){value->start, is_long ? value->start + HELD_BYTES : end});
    int first = head.start < head.end ? text[head.start] : 0;
    bool has_bracket = value->types & (first == '{' ? OBJECT_TYPE : first == '[' ? ARRAY_TYPE : 0);
    if (has_bracket && !may_be_text) {
        value->form = VALUE_JSON;
        value->at = value->mender.gap = head.start;
    } else if (value->types == STRING_TYPE || (may_be_text && is_long && !has_bracket) ||
               (is_whole && !write_literal(value, text, end, out))) {
        start_text(value, out);
    }
}

static bool is_held(const struct parameter_value *value) {
    return !value->is_streamed || value->at - value->start < HELD_BYTES;
}

static void write_json(struct parameter_value *value, const char *text, size_t end, bool is_whole,
                       struct prompt *out) {
    struct scanner scanner = {text, value->at, end, is_whole ? REPLY_ENDED : REPLY_GOES_ON,
                              &(bool){false}};
    if (value->mending == MENDING_STARVED) value->mending = MENDING_ON;
    while (value->mending == MENDING_ON) value->mending = json_mend(&value->mender, &scanner, out);
    value->at = scanner.at;
    if (!is_whole) return;
    struct span rest = span_trimmed(text, (struct span){value->at, end});
    bool is_sound = rest.start == rest.end &&
                    (value->mending == MENDING_DONE || json_mender_may_close(&value->mender));
    if (!is_sound && is_held(value)) {
        start_text(value, out);
        return;
    }
    json_mender_close(&value->mender, 0, out);
    if (is_sound) return;
    prompt_text(out, ", \"" UNPARSED_KEY "\": ");
    prompt_quoted(out, text + value->mender.gap, text + end);
}

size_t parameter_value_write(struct parameter_value *value, const char *text, size_t end,
                             bool is_whole, struct prompt *out) {
    if (value->form == VALUE_UNDECIDED) choose_form(value, text, end, is_whole, out);
    if (value->form == VALUE_JSON) write_json(value, text, end, is_whole, out);
    if (value->form == VALUE_TEXT) {
        prompt_escaped(out, text + value->at, text + end);
        value->at = end;
        if (is_whole) prompt_text(out, "\"");
    }
    return value->form == VALUE_JSON && !is_whole && is_held(value) ? value->out_start
                                                                    : out->text.count;
}
