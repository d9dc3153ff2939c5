/* Lets the Python tests tokenize many texts and whole conversations with one process.
 *
 *     text_driver MODEL.gguf < requests > replies
 *
 * The requests are a JSON array. A string is tokenized, with markup and without BOS. An object is a
 * chat: {"think": 0, "messages": [{"role": 0, "content": "", "reasoning": ""}]}. Each reply has
 * "ids", and for a chat "text" and "format"; or it has "error". */
#include "ds4pager/engine.h"

#include <jansson.h>

enum { MAX_MESSAGES = 16 };

static json_t *take_ids(ds4p_token *tokens, size_t count) {
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(ids, json_integer(tokens[i]));
    ds4p_free(tokens);
    return ids;
}

static json_t *answer_text(const ds4p_tokenizer *tokenizer, const json_t *text, ds4p_error *error) {
    ds4p_token *tokens;
    size_t count;
    if (ds4p_tokenize(tokenizer, json_string_value(text), json_string_length(text),
                      DS4P_TOKENIZE_PARSE_SPECIAL, &tokens, &count, error) != DS4P_OK)
        return NULL;
    return json_pack("{so}", "ids", take_ids(tokens, count));
}

static json_t *answer_chat(const ds4p_tokenizer *tokenizer, const json_t *request,
                           ds4p_error *error) {
    ds4p_message messages[MAX_MESSAGES];
    ds4p_chat chat = {.size = sizeof chat,
                      .messages = messages,
                      .think = (ds4p_switch)json_integer_value(json_object_get(request, "think"))};
    const json_t *given = json_object_get(request, "messages"), *message;
    while (chat.message_count < MAX_MESSAGES &&
           (message = json_array_get(given, chat.message_count)))
        messages[chat.message_count++] =
            (ds4p_message){.size = sizeof *messages,
                           .role = (ds4p_role)json_integer_value(json_object_get(message, "role")),
                           .content = json_string_value(json_object_get(message, "content")),
                           .reasoning = json_string_value(json_object_get(message, "reasoning"))};
    char *text;
    ds4p_token *tokens;
    size_t count;
    json_t *reply = NULL;
    if (ds4p_chat_render(tokenizer, &chat, &text, error) == DS4P_OK &&
        ds4p_chat_tokenize(tokenizer, &chat, &tokens, &count, error) == DS4P_OK)
        reply = json_pack("{so ss ss}", "ids", take_ids(tokens, count), "text", text, "format",
                          ds4p_chat_format(tokenizer));
    ds4p_free(text);
    return reply;
}

int main(int argc, char **argv) {
    ds4p_tokenizer *tokenizer;
    ds4p_error error = {.message = "usage: text_driver MODEL.gguf < requests"};
    if (argc != 2 || ds4p_tokenizer_open(argv[1], &tokenizer, &error) != DS4P_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    json_t *requests = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *replies = json_array();
    for (size_t i = 0; i < json_array_size(requests); i++) {
        const json_t *request = json_array_get(requests, i);
        json_t *reply = json_is_string(request) ? answer_text(tokenizer, request, &error)
                                                : answer_chat(tokenizer, request, &error);
        json_array_append_new(replies, reply ? reply : json_pack("{ss}", "error", error.message));
    }
    int status = requests ? json_dumpf(replies, stdout, JSON_COMPACT) : 1;
    json_decref(requests);
    json_decref(replies);
    ds4p_tokenizer_close(tokenizer);
    return status != 0;
}
