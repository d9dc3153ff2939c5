#include "runtime/text/chat/calls.h"

#include "runtime/text/chat/conversation.h"
#include "runtime/text/grammar/schema.h"

#include <stdlib.h>
#include <string.h>

/* ---- Writing ---- */

static void write_parameters(struct prompt *prompt, const struct parameter_syntax *syntax,
                             json_t *arguments) {
    if (json_object_size(arguments) == 0) prompt_text(prompt, syntax->none);
    const char *key;
    json_t *value;
    json_object_foreach(arguments, key, value) {
        bool is_json = syntax->before_json && !json_is_string(value);
        prompt_markup(prompt, syntax->before_name);
        prompt_text(prompt, key);
        prompt_markup(prompt, is_json ? syntax->before_json : syntax->before_text);
        prompt_text(prompt, syntax->padding);
        if (is_json)
            prompt_json(prompt, value, 0);
        else
            prompt_python(prompt, value);
        prompt_text(prompt, syntax->padding);
        prompt_markup(prompt, syntax->close);
        prompt_text(prompt, "\n");
    }
}

void write_calls(struct prompt *prompt, const struct call_syntax *syntax, const json_t *calls) {
    prompt_markup(prompt, syntax->open);
    if (syntax->before_first) prompt_markup(prompt, syntax->before_first);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        if (i > 0 && syntax->between) prompt_markup(prompt, syntax->between);
        prompt_markup(prompt, syntax->before_name);
        prompt_text(prompt, member_text(call, "name"));
        prompt_markup(prompt, syntax->after_name);
        if (syntax->parameters)
            write_parameters(prompt, syntax->parameters, json_object_get(call, "arguments"));
        else
            prompt_json(prompt, json_object_get(call, "arguments"), 0);
        prompt_markup(prompt, syntax->after_arguments);
    }
    prompt_markup(prompt, syntax->close);
}

/* ---- Reading ---- */

bool skip_expected(const char **at, const char *expected) {
    const char *text = *at + strspn(*at, WHITE_SPACE);
    for (; *expected; expected++) {
        if (strchr(WHITE_SPACE, *expected))
            text += strspn(text, WHITE_SPACE);
        else if (*text++ != *expected)
            return false;
    }
    *at = text;
    return true;
}

json_t *read_json_value(const char **at) {
    json_error_t ending;
    json_t *value =
        json_loads(*at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &ending);
    if (value) *at += ending.position;
    return value;
}

/* Gives the text before the first character of `ending`, for the caller to free. */
static char *read_name(const char **at, const char *ending) {
    size_t length = strcspn(*at, (char[]){ending[0], '\n', '\0'});
    char *name = strndup(*at, length);
    *at += length;
    return name;
}

/* A value that is all there is before the closing tag, and is of one of the `types`. */
static json_t *read_json_parameter(const struct parameter_syntax *syntax, unsigned types,
                                   const char **at) {
    const char *text = *at;
    json_t *value = skip_expected(&text, "True")    ? json_true()
                    : skip_expected(&text, "False") ? json_false()
                    : skip_expected(&text, "None")  ? json_null()
                                                    : read_json_value(&text);
    if (value && value_type(value) & types && skip_expected(&text, syntax->close)) {
        *at = text;
        return value;
    }
    json_decref(value);
    return NULL;
}

static json_t *read_text_parameter(const struct parameter_syntax *syntax, const char **at) {
    const char *start = *at, *end = strstr(start, syntax->close);
    if (!end) return NULL;
    *at = end + strlen(syntax->close);
    size_t padding = strlen(syntax->padding);
    if (strncmp(start, syntax->padding, padding) == 0) start += padding;
    if (start + padding <= end && memcmp(end - padding, syntax->padding, padding) == 0)
        end -= padding;
    return json_stringn(start, end - start);
}

static json_t *read_parameter(const struct parameter_syntax *syntax, const json_t *schema,
                              const char *key, const char **at) {
    if (syntax->before_json && skip_expected(at, syntax->before_json))
        return read_json_parameter(syntax, ANY_TYPE, at);
    if (!skip_expected(at, syntax->before_text)) return NULL;
    if (syntax->before_json) return read_text_parameter(syntax, at);
    unsigned types =
        schema_types(schema, json_object_get(json_object_get(schema, "properties"), key));
    json_t *value = read_json_parameter(syntax, types & ~(unsigned)STRING_TYPE, at);
    return value ? value : read_text_parameter(syntax, at);
}

static json_t *read_parameters(const struct parameter_syntax *syntax, const json_t *schema,
                               const char **at) {
    json_t *arguments = json_object();
    while (arguments && skip_expected(at, syntax->before_name)) {
        char *key = read_name(at, syntax->before_text);
        if (!key || json_object_set_new(arguments, key, read_parameter(syntax, schema, key, at))) {
            json_decref(arguments);
            arguments = NULL;
        }
        free(key);
    }
    return arguments;
}

json_t *read_tagged_call(const struct call_syntax *syntax, const json_t *tools, const char **at) {
    if (!skip_expected(at, syntax->before_name)) return NULL;
    char *name = read_name(at, syntax->after_name);
    const json_t *tool = name ? find_tool(tools, name) : NULL;
    free(name);
    if (!tool || !skip_expected(at, syntax->after_name)) return NULL;
    json_t *arguments =
        syntax->parameters
            ? read_parameters(syntax->parameters, json_object_get(tool, "parameters"), at)
            : read_json_value(at);
    if (arguments && skip_expected(at, syntax->after_arguments))
        return json_pack("{sO so}", "name", json_object_get(tool, "name"), "arguments", arguments);
    json_decref(arguments);
    return NULL;
}

json_t *read_json_call(const struct call_syntax *syntax, const json_t *tools, const char **at) {
    (void)syntax, (void)tools;
    json_t *call = read_json_value(at);
    if (json_object_size(call) == 1 && member_text(call, "name"))
        json_object_set_new(call, "arguments", json_object());
    return call;
}

static bool is_sound(const json_t *call, const json_t *tools) {
    const char *name = member_text(call, "name");
    return name && find_tool(tools, name) && json_is_object(json_object_get(call, "arguments"));
}

json_t *read_calls(const struct call_syntax *syntax, const json_t *tools, const char **at) {
    const char *text = *at + strlen(syntax->open);
    if (syntax->before_first && !skip_expected(&text, syntax->before_first)) return NULL;
    json_t *calls = json_array();
    do {
        json_t *call = syntax->read_call(syntax, tools, &text);
        if (json_array_append_new(calls, call) != 0 || !is_sound(call, tools)) break;
        if (skip_expected(&text, syntax->close)) {
            *at = text;
            return calls;
        }
    } while (syntax->between && skip_expected(&text, syntax->between));
    json_decref(calls);
    return NULL;
}
