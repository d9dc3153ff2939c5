#include "runtime/text/chat/calls.h"

#include "runtime/text/chat/conversation.h"
#include "runtime/text/prompt/spelled_json.h"

#include <string.h>

static struct text_range arguments_of(const json_t *call) {
    const char *text = member_text(call, "arguments");
    return (struct text_range){text, strchr(text, '\0')};
}

void write_arguments(struct prompt *prompt, const json_t *call, bool adds_spaces) {
    struct text_range arguments = arguments_of(call);
    prompt_spelled(prompt, arguments, adds_spaces && spelled_is_compact(arguments));
}

static void write_unquoted(struct prompt *prompt, struct text_range quoted) {
    json_t *string = spelled_string(quoted);
    prompt_python(prompt, string);
    json_decref(string);
}

static void write_value(struct prompt *prompt, const struct parameter_syntax *syntax,
                        struct text_range value, bool adds_spaces) {
    char first = *value.start;
    if (first == '"')
        write_unquoted(prompt, value);
    else if (syntax->has_python_scalars && strchr("tfn", first))
        prompt_text(prompt, first == 't' ? "True" : first == 'f' ? "False" : "None");
    else
        prompt_spelled(prompt, value, adds_spaces);
}

static void write_parameters(struct prompt *prompt, const struct parameter_syntax *syntax,
                             struct text_range arguments) {
    bool adds_spaces = spelled_is_compact(arguments);
    const char *at = arguments.start;
    for (struct spelled_member member; spelled_next_member(&at, &member);) {
        bool is_json = syntax->before_json && *member.value.start != '"';
        prompt_markup(prompt, syntax->before_name);
        write_unquoted(prompt, member.key);
        prompt_markup(prompt, is_json ? syntax->before_json : syntax->before_text);
        prompt_text(prompt, syntax->padding);
        write_value(prompt, syntax, member.value, adds_spaces);
        prompt_text(prompt, syntax->padding);
        prompt_markup(prompt, syntax->close);
        prompt_text(prompt, syntax->after_close);
    }
    if (at == arguments.start) prompt_text(prompt, syntax->none);
}

void write_calls(struct prompt *prompt, const struct call_syntax *syntax, const json_t *calls) {
    prompt_markup(prompt, syntax->open);
    if (syntax->before_first) prompt_markup(prompt, syntax->before_first);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        const char *name = member_text(call, "name");
        if (i > 0 && syntax->between) prompt_markup(prompt, syntax->between);
        prompt_markup(prompt, syntax->before_name);
        (syntax->parameters ? prompt_text_part : prompt_escaped)(prompt, name, strchr(name, '\0'));
        prompt_markup(prompt, syntax->after_name);
        if (syntax->parameters)
            write_parameters(prompt, syntax->parameters, arguments_of(call));
        else
            write_arguments(prompt, call, true);
        prompt_markup(prompt, syntax->after_arguments);
    }
    prompt_markup(prompt, syntax->close);
}
