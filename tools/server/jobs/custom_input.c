#include "tools/server/jobs/custom_input.h"

#include <jansson.h>
#include <stdio.h>
#include <strings.h>

enum { LONGEST_OPENING = 32 };

/* The bytes of the character or the escape at `at`, with the second half of a surrogate pair. */
static size_t escape_length(const char *at) {
    if (at[0] != '\\') return 1;
    if (at[1] != 'u') return 2;
    bool is_first_half = strncasecmp(at + 2, "d8", 2) >= 0 && strncasecmp(at + 2, "dc", 2) < 0;
    return is_first_half ? 12 : 6;
}

static void add_string(const json_t *string, struct buffer *text) {
    if (json_is_string(string))
        buffer_add(text, json_string_value(string), json_string_length(string));
}

void custom_input_add(struct custom_input *input, const char *piece, size_t length,
                      struct buffer *text) {
    bool may_open = input->unwrapped == 0 && input->arguments.length < LONGEST_OPENING;
    buffer_add(&input->arguments, piece, length);
    text->is_out_of_memory |= input->arguments.is_out_of_memory;
    const char *arguments = buffer_text(&input->arguments);
    int opening = 0;
    if (may_open && sscanf(arguments, " { \"input\" : \"%n", &opening) == 0)
        input->unwrapped = opening;
    if (input->unwrapped == 0) return;

    size_t start = input->unwrapped, end = start;
    while (arguments[end] != '"' && end + escape_length(arguments + end) <= input->arguments.length)
        end += escape_length(arguments + end);
    json_t *quoted = json_sprintf("\"%.*s\"", (int)(end - start), arguments + start);
    json_t *string = json_loads(json_string_value(quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    add_string(string, text);
    json_decref(string);
    json_decref(quoted);
    input->unwrapped = end;
}

/* A model may have given the text another name, or have written no text but an object. */
void custom_input_end(struct custom_input *input, struct buffer *text) {
    if (input->unwrapped == 0) {
        json_t *arguments = json_loads(buffer_text(&input->arguments), JSON_ALLOW_NUL, NULL);
        const json_t *only = json_object_size(arguments) == 1
                                 ? json_object_iter_value(json_object_iter(arguments))
                                 : json_object_get(arguments, "input");
        add_string(only, text);
        if (!json_is_string(only) && json_object_size(arguments) > 0)
            buffer_add_text(text, buffer_text(&input->arguments));
        json_decref(arguments);
    }
    buffer_free(&input->arguments);
    *input = (struct custom_input){0};
}
