/* Lets the Python tests try many schemas with one process, through the public interface.
 *
 *     schema_driver MODEL.gguf < requests > answers
 *
 * A request has some of ds4p_chat's fields, and at most one tool, f: "parameters" and "strict". Its
 * answer has "error" if the reply cannot be opened, and otherwise "replies":
 *
 *     "texts": [...]   for each, what a model says that would like to say that text
 *     "samples": N     what N models say that know nothing, but like the characters of "urged"
 *
 * A reply is {"raw": the tokens' text, "text", "calls": [arguments, ...]}, or {"error"}. A model
 * with a text gives up at the first token that it is refused, and its reply then has "refused". */
#include "base/error.h"
#include "base/list.h"
#include "ds4pager/engine.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 20000, FAVOUR = 30 };

typedef LIST(char) text;

struct trial {
    const ds4p_tokenizer *tokenizer;
    ds4p_reply *reply;
    ds4p_sampler *sampler;
    float *logits;
    text raw, said;
    json_t *calls;
    bool was_refused;
    ds4p_error error;
};

static void append(text *to, const char *bytes, size_t length) {
    if (!list_reserve(to, length + 1)) abort();
    memcpy(to->items + to->count, bytes, length);
    to->count += length;
}

static void collect(void *user, const ds4p_reply_part *part) {
    struct trial *trial = user;
    if (part->kind == DS4P_REPLY_TEXT) append(&trial->said, part->text, part->length);
    if (part->kind == DS4P_REPLY_CALL)
        json_array_append_new(trial->calls, json_stringn(part->text, part->length));
}

static ds4p_status add(struct trial *trial, ds4p_token token) {
    size_t length;
    const char *bytes = ds4p_token_text(trial->tokenizer, token, &length);
    append(&trial->raw, bytes, length);
    return ds4p_reply_add(trial->reply, token, &trial->error);
}

static ds4p_status recite_tokens(struct trial *trial, const ds4p_token *tokens, size_t count) {
    ds4p_token end = 0, token;
    while (!ds4p_token_ends_reply(trial->tokenizer, end)) end++;
    for (size_t i = 0; i <= count; i++) {
        ds4p_token wanted = i < count ? tokens[i] : end;
        trial->logits[wanted] = FAVOUR;
        TRY(ds4p_reply_sample(trial->reply, trial->sampler, trial->logits, &token, &trial->error));
        trial->logits[wanted] = 0;
        if ((trial->was_refused = token != wanted)) break;
        if (i < count) TRY(add(trial, token));
    }
    return DS4P_OK;
}

static ds4p_status recite(struct trial *trial, const json_t *wanted) {
    ds4p_token *tokens;
    size_t count;
    TRY(ds4p_tokenize(trial->tokenizer, json_string_value(wanted), json_string_length(wanted),
                      DS4P_TOKENIZE_PARSE_SPECIAL, &tokens, &count, &trial->error));
    ds4p_status status = recite_tokens(trial, tokens, count);
    ds4p_free(tokens);
    return status;
}

static ds4p_status babble(struct trial *trial, const char *urged) {
    for (ds4p_token id = 0; id < (ds4p_token)ds4p_vocabulary_size(trial->tokenizer); id++) {
        const char *bytes = ds4p_token_text(trial->tokenizer, id, NULL);
        trial->logits[id] = *bytes && strstr(urged, bytes) ? 3 : 0;
        if (ds4p_token_ends_reply(trial->tokenizer, id)) trial->logits[id] = 2;
    }
    for (int step = 0; step < MOST_TOKENS; step++) {
        ds4p_token token;
        TRY(ds4p_reply_sample(trial->reply, trial->sampler, trial->logits, &token, &trial->error));
        if (ds4p_token_ends_reply(trial->tokenizer, token)) return DS4P_OK;
        TRY(add(trial, token));
    }
    return fail(&trial->error, DS4P_INVALID, "the reply did not end");
}

static const char *text_of(const json_t *request, const char *key) {
    return json_string_value(json_object_get(request, key));
}

static ds4p_status open_reply(struct trial *trial, const json_t *request) {
    ds4p_message message = {.size = sizeof message, .content = "?"};
    ds4p_tool tool = {.size = sizeof tool,
                      .name = "f",
                      .parameters = text_of(request, "parameters"),
                      .strict = json_is_true(json_object_get(request, "strict"))};
    bool may_skip = ds4p_chat_abilities(trial->tokenizer) & DS4P_CAN_SKIP_THINKING;
    ds4p_chat chat = {.size = sizeof chat,
                      .messages = &message,
                      .message_count = 1,
                      .think = may_skip ? DS4P_SWITCH_OFF : DS4P_SWITCH_AUTO,
                      .tools = &tool,
                      .tool_count = tool.parameters != NULL,
                      .tool_choice = json_integer_value(json_object_get(request, "tool_choice")),
                      .one_call = true,
                      .schema = text_of(request, "schema"),
                      .loose_schema = json_is_true(json_object_get(request, "loose"))};
    return ds4p_reply_open(trial->tokenizer, &chat, collect, trial, &trial->reply, &trial->error);
}

/* Bytes that are not UTF-8 give null. */
static json_t *as_json(text bytes) {
    json_t *string = json_stringn(bytes.count ? bytes.items : "", bytes.count);
    free(bytes.items);
    return string ? string : json_null();
}

/* NULL if the reply cannot be opened. */
static json_t *try_once(const ds4p_tokenizer *tokenizer, const json_t *request, size_t index,
                        ds4p_error *error) {
    uint32_t size = ds4p_vocabulary_size(tokenizer);
    struct trial trial = {tokenizer, .logits = calloc(size, sizeof(float)), .calls = json_array()};
    const json_t *wanted = json_array_get(json_object_get(request, "texts"), index);
    ds4p_sampler_options options = {.size = sizeof options, .temperature = !wanted, .seed = index};
    if (!trial.logits || ds4p_sampler_open(size, &options, &trial.sampler, NULL) != DS4P_OK)
        abort();
    bool is_open = open_reply(&trial, request) == DS4P_OK;
    bool is_done =
        is_open &&
        (wanted ? recite(&trial, wanted) : babble(&trial, text_of(request, "urged"))) == DS4P_OK &&
        ds4p_reply_end(trial.reply, &trial.error) == DS4P_OK;
    json_t *reply = json_pack("{so so so sb ss*}", "raw", as_json(trial.raw), "text",
                              as_json(trial.said), "calls", trial.calls, "refused",
                              trial.was_refused, "error", is_done ? NULL : trial.error.message);
    ds4p_reply_close(trial.reply);
    ds4p_sampler_close(trial.sampler);
    free(trial.logits);
    if (is_open) return reply;
    json_decref(reply);
    *error = trial.error;
    return NULL;
}

static json_t *answer(const ds4p_tokenizer *tokenizer, const json_t *request) {
    size_t count = json_array_size(json_object_get(request, "texts")) +
                   json_integer_value(json_object_get(request, "samples"));
    json_t *replies = json_array();
    ds4p_error error = {0};
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(replies, try_once(tokenizer, request, i, &error)) != 0) {
            json_decref(replies);
            return json_pack("{ss sb}", "error", error.message, "is_unsupported",
                             error.status == DS4P_UNSUPPORTED);
        }
    return json_pack("{so}", "replies", replies);
}

int main(int argc, char **argv) {
    ds4p_tokenizer *tokenizer;
    ds4p_error error = {.message = "usage: schema_driver MODEL.gguf < requests"};
    if (argc != 2 || ds4p_tokenizer_open(argv[1], &tokenizer, &error) != DS4P_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    json_t *requests = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *answers = json_array();
    for (size_t i = 0; i < json_array_size(requests); i++)
        json_array_append_new(answers, answer(tokenizer, json_array_get(requests, i)));
    int status = requests ? json_dumpf(answers, stdout, JSON_COMPACT) : 1;
    json_decref(requests);
    json_decref(answers);
    ds4p_tokenizer_close(tokenizer);
    return status != 0;
}
