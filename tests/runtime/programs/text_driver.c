/* Lets the Python tests tokenize many texts and whole conversations with one process.
 *
 *     text_driver MODEL.gguf < requests > replies
 *
 * The requests are a JSON array. A string is tokenized, with markup and without BOS. An object is a
 * chat: {"think": 0, "messages": [{"role": 0, "content": "", "reasoning": ""}]}. Each reply has
 * "ids", and for a chat "text" and "format"; or it has "error".
 *
 * A chat may have the other fields of ds4p_chat. With "reply", a list of bytes, the answer is the
 * distinct "results" of parsing them cut in every way. With "urged" and "seed", it is the "parts"
 * of a random reply within the chat's constraints. */
#include "base/error.h"
#include "runtime/text/chat/reply_parser.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ITEMS = 16, MAX_REPLY = 8192, MAX_VOCABULARY = 512 };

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

struct chat_request {
    ds4p_chat chat;
    ds4p_message messages[MAX_ITEMS];
    ds4p_tool_call calls[MAX_ITEMS][MAX_ITEMS];
    ds4p_tool tools[MAX_ITEMS];
};

static int number(const json_t *object, const char *key) {
    return (int)json_integer_value(json_object_get(object, key));
}

static const json_t *item(const json_t *object, const char *key, size_t index) {
    return index < MAX_ITEMS ? json_array_get(json_object_get(object, key), index) : NULL;
}

static ds4p_message read_message(const json_t *given, ds4p_tool_call *calls) {
    ds4p_message message = {sizeof message,
                            number(given, "role"),
                            member_text(given, "content"),
                            member_text(given, "reasoning"),
                            calls,
                            0};
    for (const json_t *call; (call = item(given, "calls", message.call_count));)
        calls[message.call_count++] = (ds4p_tool_call){sizeof *calls, member_text(call, "name"),
                                                       member_text(call, "arguments")};
    return message;
}

static void read_chat(const json_t *request, struct chat_request *read) {
    ds4p_chat *chat = &read->chat;
    *chat = (ds4p_chat){.size = sizeof *chat,
                        .messages = read->messages,
                        .tools = read->tools,
                        .think = number(request, "think"),
                        .effort = number(request, "effort"),
                        .tool_choice = number(request, "tool_choice"),
                        .tool_name = member_text(request, "tool_name"),
                        .one_call = number(request, "one_call"),
                        .schema = member_text(request, "schema")};
    const json_t *given;
    for (size_t i = 0; (given = item(request, "messages", i)); chat->message_count = ++i)
        read->messages[i] = read_message(given, read->calls[i]);
    for (size_t i = 0; (given = item(request, "tools", i)); chat->tool_count = ++i)
        read->tools[i] = (ds4p_tool){.size = sizeof(ds4p_tool),
                                     .name = member_text(given, "name"),
                                     .description = member_text(given, "description"),
                                     .parameters = member_text(given, "parameters"),
                                     .strict = number(given, "strict")};
}

static json_t *render(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat, ds4p_error *error) {
    char *text;
    ds4p_token *tokens;
    size_t count;
    json_t *reply = NULL;
    if (ds4p_chat_render(tokenizer, chat, &text, error) == DS4P_OK &&
        ds4p_chat_tokenize(tokenizer, chat, &tokens, &count, error) == DS4P_OK)
        reply = json_pack("{so ss ss}", "ids", take_ids(tokens, count), "text", text, "format",
                          ds4p_chat_format(tokenizer));
    ds4p_free(text);
    return reply;
}

/* Appends [kind, text] to a list, joining neighbours; a call's kind is its tool. */
static void collect(void *parts, const ds4p_reply_part *part) {
    const char *kind = part->name                      ? part->name
                       : part->kind == DS4P_REPLY_TEXT ? "text"
                                                       : "reasoning";
    json_t *last = json_array_get(parts, json_array_size(parts) - 1);
    json_t *text = json_stringn(part->text, part->length);
    if (!text) abort();
    if (last && !part->name && strcmp(json_string_value(json_array_get(last, 0)), kind) == 0)
        json_array_set_new(
            last, 1,
            json_pack("s+", json_string_value(json_array_get(last, 1)), json_string_value(text)));
    else
        json_array_append_new(parts, json_pack("[sO]", kind, text));
    json_decref(text);
}

/* A first piece of `cut` bytes, then pieces of `step`. */
static json_t *parse_in_pieces(const ds4p_tokenizer *tokenizer, const struct conversation *chat,
                               const char *bytes, size_t length, size_t cut, size_t step) {
    struct reply_parser parser = {.format = tokenizer->chat_format,
                                  .tools = chat->tools,
                                  .on_part = collect,
                                  .user = json_array()};
    reply_parser_start(&parser, chat->thinks);
    reply_parser_add(&parser, bytes, cut);
    for (size_t at = cut; at < length; at += step)
        reply_parser_add(&parser, bytes + at, step < length - at ? step : length - at);
    reply_parser_end(&parser);
    reply_parser_free(&parser);
    return parser.user;
}

static json_t *parse_every_way(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                               const json_t *reply, ds4p_error *error) {
    char bytes[MAX_REPLY];
    size_t length = json_array_size(reply) < MAX_REPLY ? json_array_size(reply) : MAX_REPLY;
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)json_integer_value(json_array_get(reply, i));
    struct conversation conversation;
    json_t *results = NULL;
    if (conversation_import(tokenizer, chat, &conversation, error) == DS4P_OK)
        results = json_array();
    for (size_t i = 0; results && i < 2 * length; i++) {
        json_t *parts =
            i < length
                ? parse_in_pieces(tokenizer, &conversation, bytes, length, i, length)
                : parse_in_pieces(tokenizer, &conversation, bytes, length, 0, i - length + 1);
        if (!json_equal(parts, json_array_get(results, 0))) json_array_append(results, parts);
        json_decref(parts);
    }
    conversation_free(&conversation);
    return json_pack("{so}", "results", results);
}

/* Samples from a model that knows nothing, but is fond of punctuation and of `urged`. */
static ds4p_status babble(const ds4p_tokenizer *tokenizer, ds4p_reply *reply, ds4p_sampler *sampler,
                          const char *urged, ds4p_error *error) {
    static float logits[MAX_VOCABULARY];
    for (int step = 0; step < MAX_REPLY; step++) {
        for (ds4p_token id = 0; id < (ds4p_token)ds4p_vocabulary_size(tokenizer); id++) {
            const char *text = ds4p_token_text(tokenizer, id, NULL);
            logits[id] = *text && strchr("\"]},/\\", *text) ? 3 : 0;
            if (ds4p_token_ends_reply(tokenizer, id)) logits[id] = 2;
            if (*text && strstr(urged, text) && text[1]) logits[id] = 4;
        }
        ds4p_token token;
        TRY(ds4p_reply_sample(reply, sampler, logits, &token, error));
        if (ds4p_token_ends_reply(tokenizer, token)) return ds4p_reply_end(reply, error);
        TRY(ds4p_reply_add(reply, token, error));
    }
    return fail(error, DS4P_INVALID, "the reply did not end");
}

static json_t *sample(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat, const json_t *request,
                      ds4p_error *error) {
    ds4p_sampler_options options = {
        .size = sizeof options, .temperature = 1, .seed = number(request, "seed")};
    json_t *parts = json_array();
    ds4p_sampler *sampler = NULL;
    ds4p_reply *reply = NULL;
    bool done =
        ds4p_vocabulary_size(tokenizer) <= MAX_VOCABULARY &&
        ds4p_sampler_open(ds4p_vocabulary_size(tokenizer), &options, &sampler, error) == DS4P_OK &&
        ds4p_reply_open(tokenizer, chat, collect, parts, &reply, error) == DS4P_OK &&
        babble(tokenizer, reply, sampler, member_text(request, "urged"), error) == DS4P_OK;
    ds4p_reply_close(reply);
    ds4p_sampler_close(sampler);
    json_t *answer = done ? json_pack("{sO}", "parts", parts) : NULL;
    json_decref(parts);
    return answer;
}

static json_t *answer_chat(const ds4p_tokenizer *tokenizer, const json_t *request,
                           ds4p_error *error) {
    static struct chat_request read;
    read_chat(request, &read);
    if (json_object_get(request, "reply"))
        return parse_every_way(tokenizer, &read.chat, json_object_get(request, "reply"), error);
    if (member_text(request, "urged")) return sample(tokenizer, &read.chat, request, error);
    return render(tokenizer, &read.chat, error);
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
