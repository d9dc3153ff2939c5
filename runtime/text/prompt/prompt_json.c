#include "runtime/text/prompt/prompt_json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void prompt_escaped(struct prompt *prompt, const char *start, const char *end) {
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (const char *at = start; at < end; at++) {
        if ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\') continue;
        const char *known = *at ? strchr(escaped, *at) : NULL;
        char spelling[8];
        if (known)
            snprintf(spelling, sizeof spelling, "\\%c", letters[known - escaped]);
        else
            snprintf(spelling, sizeof spelling, "\\u%04x", (unsigned char)*at);
        prompt_text_part(prompt, start, at);
        prompt_text(prompt, spelling);
        start = at + 1;
    }
    prompt_text_part(prompt, start, end);
}

void prompt_quoted(struct prompt *prompt, const char *start, const char *end) {
    prompt_text(prompt, "\"");
    prompt_escaped(prompt, start, end);
    prompt_text(prompt, "\"");
}

/* The fewest digits that read back as `value`. */
static void write_real(struct prompt *prompt, double value) {
    char text[64];
    int decimals = 0;
    while (snprintf(text, sizeof text, "%.*e", decimals, value), strtod(text, NULL) != value)
        decimals++;
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, value);
    char *comma = strchr(text, ','); /* the caller's locale may have one for a point */
    if (comma) *comma = '.';
    prompt_text(prompt, text);
}

static void write_break(struct prompt *prompt, unsigned indent, unsigned depth) {
    if (indent > 0) prompt_text(prompt, "\n");
    for (unsigned i = 0; i < indent * depth; i++) prompt_text(prompt, " ");
}

static void write_value(struct prompt *prompt, const json_t *value, unsigned indent,
                        unsigned depth);

static void write_container(struct prompt *prompt, const json_t *value, unsigned indent,
                            unsigned depth) {
    bool is_object = json_is_object(value);
    size_t count = is_object ? json_object_size(value) : json_array_size(value);
    void *member = json_object_iter((json_t *)value);
    prompt_text(prompt, is_object ? "{" : "[");
    for (size_t i = 0; i < count; i++, member = json_object_iter_next((json_t *)value, member)) {
        if (i > 0) prompt_text(prompt, indent ? "," : ", ");
        write_break(prompt, indent, depth + 1);
        if (is_object) {
            const char *key = json_object_iter_key(member);
            prompt_quoted(prompt, key, strchr(key, '\0'));
            prompt_text(prompt, ": ");
        }
        write_value(prompt, is_object ? json_object_iter_value(member) : json_array_get(value, i),
                    indent, depth + 1);
    }
    if (count > 0) write_break(prompt, indent, depth);
    prompt_text(prompt, is_object ? "}" : "]");
}

static void write_value(struct prompt *prompt, const json_t *value, unsigned indent,
                        unsigned depth) {
    if (json_is_object(value) || json_is_array(value)) {
        write_container(prompt, value, indent, depth);
    } else if (json_is_string(value)) {
        const char *text = json_string_value(value);
        prompt_quoted(prompt, text, text + json_string_length(value));
    } else if (json_is_real(value)) {
        write_real(prompt, json_real_value(value));
    } else if (json_is_integer(value)) {
        char digits[24];
        snprintf(digits, sizeof digits, "%lld", json_integer_value(value));
        prompt_text(prompt, digits);
    } else {
        prompt_text(prompt, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
    }
}

void prompt_json(struct prompt *prompt, const json_t *value, unsigned indent) {
    if (value)
        write_value(prompt, value, indent, 0);
    else
        prompt->is_out_of_memory = true;
}

void prompt_python(struct prompt *prompt, const json_t *value) {
    const char *text = json_string_value(value);
    if (text)
        prompt_text_part(prompt, text, text + json_string_length(value));
    else if (json_is_null(value) || json_is_boolean(value))
        prompt_text(prompt, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
    else
        prompt_json(prompt, value, 0);
}

json_t *wrap_tools(const json_t *tools) {
    json_t *wrapped = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (json_array_append_new(wrapped, json_pack("{ss sO}", "type", "function", "function",
                                                     json_array_get(tools, i))) != 0) {
            json_decref(wrapped);
            return NULL;
        }
    return wrapped;
}
