/* Lets the Python tests tokenize many texts and whole conversations with one process.
 *
 *     text_driver MODEL.gguf < requests > replies
 *
 * The requests are a JSON array. A string is tokenized, with markup and without BOS. An object is a
 * chat: {"think": 0, "messages": [{"role": 0, "content": "", "reasoning": ""}]}. Each reply has
 * "ids", and for a chat "text" and "format"; or it has "error".
 *
 * A chat may have the other fields of ds4p_chat. With "reply", a list of bytes, the answer is the
 * distinct "results" of parsing them cut in every way, or fewer with a "stride", or only in pieces
 * of "step" bytes. The model ends that reply unless "cut" is set. With "urged" and "seed", the
 * answer is the "parts" of a random reply within the chat's constraints. With "script", a list of
 * ids, it is the "parts" and "ids" of the reply of a model that wants to say those.
 *
 * A part is [kind, text], where a call's kind is its tool. With "streams_calls", ["start", tool]
 * and
 * ["piece", text] come before it. Pieces are joined, as text is, unless there is a "step". */
#include "base/error.h"
#include "runtime/text/chat/reply_parser.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_REPLY = 8192, MAX_VOCABULARY = 512 };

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

static int number(const json_t *object, const char *key) {
    return (int)json_integer_value(json_object_get(object, key));
}

static const json_t *item(const json_t *object, const char *key, size_t index) {
    return json_array_get(json_object_get(object, key), index);
}

static void *allocate_for(const json_t *object, const char *key, size_t item_bytes) {
    void *items = calloc(json_array_size(json_object_get(object, key)) + 1, item_bytes);
    if (!items) abort();
    return items;
}

static ds4p_message read_message(const json_t *given) {
    ds4p_tool_call *calls = allocate_for(given, "calls", sizeof *calls);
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

static ds4p_chat read_chat(const json_t *request) {
    ds4p_message *messages = allocate_for(request, "messages", sizeof *messages);
    ds4p_tool *tools = allocate_for(request, "tools", sizeof *tools);
    ds4p_chat chat = {.size = sizeof chat,
                      .messages = messages,
                      .tools = tools,
                      .think = number(request, "think"),
                      .effort = number(request, "effort"),
                      .thinking_budget = number(request, "thinking_budget"),
                      .tool_choice = number(request, "tool_choice"),
                      .tool_name = member_text(request, "tool_name"),
                      .one_call = number(request, "one_call"),
                      .schema = member_text(request, "schema"),
                      .continues = number(request, "continues"),
                      .keep_reasoning = number(request, "keep_reasoning"),
                      .streams_calls = number(request, "streams_calls"),
                      .loose_schema = number(request, "loose_schema")};
    const json_t *given;
    for (size_t i = 0; (given = item(request, "messages", i)); chat.message_count = ++i)
        messages[i] = read_message(given);
    for (size_t i = 0; (given = item(request, "tools", i)); chat.tool_count = ++i)
        tools[i] = (ds4p_tool){.size = sizeof(ds4p_tool),
                               .name = member_text(given, "name"),
                               .description = member_text(given, "description"),
                               .parameters = member_text(given, "parameters"),
                               .strict = number(given, "strict"),
                               .unlisted = number(given, "unlisted")};
    return chat;
}

static void free_chat(const ds4p_chat *chat) {
    for (size_t i = 0; i < chat->message_count; i++) free((void *)chat->messages[i].calls);
    free((void *)chat->messages);
    free((void *)chat->tools);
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

static void append_part(void *parts, const ds4p_reply_part *part) {
    static const char *const kinds[] = {[DS4P_REPLY_TEXT] = "text",
                                        [DS4P_REPLY_REASONING] = "reasoning",
                                        [DS4P_REPLY_CALL_START] = "start",
                                        [DS4P_REPLY_CALL_PIECE] = "piece"};
    json_t *text = part->kind == DS4P_REPLY_CALL_START ? json_string(part->name)
                                                       : json_stringn(part->text, part->length);
    if (!text) abort();
    json_array_append_new(
        parts,
        json_pack("[so]", part->kind == DS4P_REPLY_CALL ? part->name : kinds[part->kind], text));
}

/* Joins a part to the last, if that is of its kind. */
static void collect(void *parts, const ds4p_reply_part *part) {
    size_t count = json_array_size(parts);
    append_part(parts, part);
    json_t *last = json_array_get(parts, count - 1), *added = json_array_get(parts, count);
    if (part->kind == DS4P_REPLY_CALL || part->kind == DS4P_REPLY_CALL_START ||
        !json_equal(json_array_get(last, 0), json_array_get(added, 0)))
        return;
    const json_t *start = json_array_get(last, 1);
    json_array_set_new(last, 1,
                       json_pack("s%+%", json_string_value(start), json_string_length(start),
                                 part->text, part->length));
    json_array_remove(parts, count);
}

struct parsing {
    const struct chat_format *format;
    struct conversation conversation;
    char *bytes;
    size_t length;
    enum reply_end ending;
};

/* A first piece of `first` bytes, then pieces of `step`. */
static json_t *parse_in_pieces(const struct parsing *parsing, ds4p_reply_callback *on_part,
                               size_t first, size_t step) {
    struct reply_parser parser;
    json_t *parts = json_array();
    reply_parser_start(&parser, parsing->format, &parsing->conversation, on_part, parts);
    reply_parser_add(&parser, parsing->bytes, first);
    for (size_t at = first, length = parsing->length; at < length; at += step)
        reply_parser_add(&parser, parsing->bytes + at, step < length - at ? step : length - at);
    reply_parser_end(&parser, parsing->ending);
    reply_parser_free(&parser);
    return parts;
}

static void add_result(json_t *results, json_t *parts) {
    if (!json_equal(parts, json_array_get(results, 0))) json_array_append(results, parts);
    json_decref(parts);
}

/* Cuts at every `stride` bytes in turn, and then into pieces of those sizes. */
static json_t *parse_every_way(const struct parsing *parsing, size_t stride) {
    json_t *results = json_array();
    add_result(results, parse_in_pieces(parsing, collect, 0, 1));
    for (size_t i = stride; i < parsing->length; i += stride) {
        add_result(results, parse_in_pieces(parsing, collect, i, parsing->length));
        add_result(results, parse_in_pieces(parsing, collect, 0, i));
    }
    add_result(results, parse_in_pieces(parsing, collect, parsing->length, 1));
    return results;
}

static json_t *parse(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat, const json_t *request,
                     ds4p_error *error) {
    struct parsing parsing = {.format = tokenizer->chat_format,
                              .bytes = allocate_for(request, "reply", 1),
                              .ending = number(request, "cut") ? REPLY_CUT : REPLY_ENDED};
    for (const json_t *byte; (byte = item(request, "reply", parsing.length));)
        parsing.bytes[parsing.length++] = (char)json_integer_value(byte);
    size_t step = number(request, "step"), stride = number(request, "stride");
    json_t *results = NULL;
    if (conversation_import(tokenizer, chat, &parsing.conversation, error) == DS4P_OK)
        results = step ? json_pack("[o]", parse_in_pieces(&parsing, append_part, 0, step))
                       : parse_every_way(&parsing, stride ? stride : 1);
    conversation_free(&parsing.conversation);
    free(parsing.bytes);
    return json_pack("{so}", "results", results);
}

/* Samples from a model that says the next token of its script, whatever it was made to say in
 * between, and then ends. An end that it is refused is lost. Its second choice is a space, and its
 * third a "!". */
static ds4p_status recite(const ds4p_tokenizer *tokenizer, ds4p_reply *reply, ds4p_sampler *sampler,
                          const json_t *script, json_t *said, ds4p_error *error) {
    static float logits[MAX_VOCABULARY];
    ds4p_token end = tokenizer->vocabulary.eos;
    for (size_t next = 0; json_array_size(said) < 2 * (size_t)MAX_REPLY;) {
        const json_t *given = json_array_get(script, next);
        ds4p_token wanted = given ? (ds4p_token)json_integer_value(given) : end, token;
        memset(logits, 0, sizeof logits);
        logits[tokenizer->vocabulary.byte_tokens['!']] = 100;
        logits[tokenizer->vocabulary.byte_tokens[' ']] = 200;
        logits[wanted] = 300;
        TRY(ds4p_reply_sample(reply, sampler, logits, &token, error));
        json_array_append_new(said, json_integer(token));
        if (ds4p_token_ends_reply(tokenizer, token)) return ds4p_reply_end(reply, error);
        TRY(ds4p_reply_add(reply, token, error));
        next += token == wanted || ds4p_token_ends_reply(tokenizer, wanted);
    }
    return fail(error, DS4P_INVALID, "the reply did not end");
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
    const json_t *script = json_object_get(request, "script");
    json_t *parts = json_array(), *said = json_array();
    ds4p_sampler *sampler = NULL;
    ds4p_reply *reply = NULL;
    bool done =
        ds4p_vocabulary_size(tokenizer) <= MAX_VOCABULARY &&
        ds4p_sampler_open(ds4p_vocabulary_size(tokenizer), &options, &sampler, error) == DS4P_OK &&
        ds4p_reply_open(tokenizer, chat, collect, parts, &reply, error) == DS4P_OK &&
        (script
             ? recite(tokenizer, reply, sampler, script, said, error)
             : babble(tokenizer, reply, sampler, member_text(request, "urged"), error)) == DS4P_OK;
    ds4p_reply_close(reply);
    ds4p_sampler_close(sampler);
    json_t *answer = done ? json_pack("{sO sO}", "parts", parts, "ids", said) : NULL;
    json_decref(said);
    json_decref(parts);
    return answer;
}

static json_t *answer_chat(const ds4p_tokenizer *tokenizer, const json_t *request,
                           ds4p_error *error) {
    ds4p_chat chat = read_chat(request);
    json_t *answer = json_object_get(request, "reply") ? parse(tokenizer, &chat, request, error)
                     : member_text(request, "urged") || json_object_get(request, "script")
                         ? sample(tokenizer, &chat, request, error)
                         : render(tokenizer, &chat, error);
    free_chat(&chat);
    return answer;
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
