#include "tools/server/jobs/prompts.h"

#include "tools/server/request/conversation.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"
#include "tools/server/request/thinking.h"
#include "tools/session/chat_template.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPLIES = 2048 };

bool check_library(struct request *request, ds4p_status status, const ds4p_error *error) {
    if (status != DS4P_OK)
        refuse(&request->refusal, status == DS4P_NO_MEMORY ? HTTP_FAILED : HTTP_BAD_REQUEST, NULL,
               "%s", error->message);
    return status == DS4P_OK;
}

static void append(struct request *request, token_list *list, const ds4p_token *tokens,
                   size_t count) {
    if (!list_reserve(list, count)) refuse_for_memory(&request->refusal);
    for (size_t i = 0; i < count && !request->refusal.status; i++)
        list->items[list->count++] = tokens[i];
}

/* Tokenizing takes fifty times a text's size, so one that cannot fit is refused first. */
static bool is_within_limit(struct request *request, size_t text_bytes) {
    if (text_bytes > offer_text_limit(request->offer))
        refuse_for_size(&request->refusal, request->offer);
    return !request->refusal.status;
}

static size_t text_bytes_in(const json_t *value) {
    size_t bytes = json_string_length(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += text_bytes_in(json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) bytes += text_bytes_in(member);
    return bytes;
}

/* ---- Texts ---- */

void tokenize_given(struct request *request, const char *key, const json_t *given, uint32_t flags,
                    token_list *tokens) {
    const ds4p_model *model = request->offer->model;
    uint32_t vocabulary = ds4p_model_describe(model)->vocabulary;
    if (!is_within_limit(request, text_bytes_in(given))) return;
    for (size_t i = 0;
         i < (json_is_array(given) ? json_array_size(given) : 1) && !request->refusal.status; i++) {
        const json_t *piece = json_is_array(given) ? json_array_get(given, i) : given;
        json_int_t id = json_is_integer(piece) ? json_integer_value(piece) : -1;
        ds4p_token *made = NULL;
        size_t count;
        ds4p_error error;
        if (id >= 0 && id < vocabulary)
            append(request, tokens, &(ds4p_token){id}, 1);
        else if (!json_is_string(piece))
            reject(request, key, "`%s` must be text, or a list of token ids from 0 to %u.", key,
                   vocabulary - 1);
        else if (check_library(request,
                               ds4p_tokenize(ds4p_model_tokenizer(model), json_string_value(piece),
                                             json_string_length(piece), flags, &made, &count,
                                             &error),
                               &error))
            append(request, tokens, made, count);
        ds4p_free(made);
        flags &= ~DS4P_TOKENIZE_ADD_BOS;
    }
}

/* A list with an id in it is one prompt, in pieces. */
static bool is_batch(const json_t *prompt) {
    for (size_t i = 0; i < json_array_size(prompt); i++)
        if (json_is_integer(json_array_get(prompt, i))) return false;
    return json_array_size(prompt) > 0;
}

static void open_texts(struct prompts *prompts, struct request *request) {
    const json_t *prompt = request->prompt;
    size_t count = is_batch(prompt) ? json_array_size(prompt) : 1;
    if (count * request->samples > MOST_REPLIES)
        reject(request, "prompt",
               "`prompt` and `n` ask for %zu replies, and the limit is %d. Send several requests.",
               count * request->samples, MOST_REPLIES);
    if (!is_within_limit(request, text_bytes_in(prompt))) return;
    prompts->each = calloc(count, sizeof *prompts->each);
    prompts->given = calloc(count, sizeof(json_t *));
    if (!prompts->each || !prompts->given) refuse_for_memory(&request->refusal);
    for (size_t i = 0; prompts->each && prompts->given && i < count && !request->refusal.status;
         i++) {
        prompts->given[i] = count > 1 || is_batch(prompt) ? json_array_get(prompt, i) : prompt;
        prompts->count++;
        tokenize_given(request, "prompt", prompts->given[i],
                       DS4P_TOKENIZE_ADD_BOS | DS4P_TOKENIZE_PARSE_SPECIAL, &prompts->each[i]);
        if (prompts->each[i].count == 0)
            reject(request, "prompt", "`prompt` must be a string or a list of ids, and not empty.");
    }
}

/* ---- A chat ---- */

static void fill_messages(const json_t *given, ds4p_message *messages, ds4p_tool_call *calls) {
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *message = json_array_get(given, i), *made = json_object_get(message, "calls");
        messages[i] = (ds4p_message){.size = sizeof *messages,
                                     .role = json_integer_value(json_object_get(message, "role")),
                                     .content = text_at(message, "content"),
                                     .reasoning = text_at(message, "reasoning"),
                                     .calls = calls,
                                     .call_count = json_array_size(made)};
        for (size_t k = 0; k < json_array_size(made); k++)
            *calls++ = (ds4p_tool_call){sizeof *calls, text_at(json_array_get(made, k), "name"),
                                        text_at(json_array_get(made, k), "arguments")};
    }
}

static void fill_tools(struct prompts *prompts, struct request *request) {
    ds4p_tool *next = prompts->tools;
    const char *name;
    json_t *tool;
    json_object_foreach(request->tools, name, tool) {
        json_t *schema = json_text_of(request, field(tool, "parameters"));
        if (schema && json_array_append_new(prompts->schemas, schema) != 0) {
            refuse_for_memory(&request->refusal);
            return;
        }
        *next++ = (ds4p_tool){.size = sizeof *next,
                              .name = name,
                              .description = text_at(tool, "description"),
                              .parameters = json_string_value(schema),
                              .strict = json_is_true(field(tool, "strict")),
                              .unlisted = json_is_true(field(tool, "unlisted"))};
    }
}

static void open_chat(struct prompts *prompts, struct request *request) {
    if (!is_within_limit(request, text_bytes_in(request->messages) + text_bytes_in(request->tools) +
                                      text_bytes_in(request->schema)))
        return;
    request_join_texts(request);
    ds4p_chat *chat = &prompts->chat;
    *chat = request->chat;
    chat->message_count = json_array_size(request->messages);
    chat->tool_count = json_object_size(request->tools);
    chat->schema = json_string_value(request->schema);
    if (chat->tool_count > 0 && !model_can(request, DS4P_CAN_CALL_TOOLS))
        warn_once("requests have tools, and this model's chat format has none. They are left out.");
    chat_template_review_thinking(ds4p_model_tokenizer(request->offer->model), chat->think);
    size_t call_count = 0;
    for (size_t i = 0; i < chat->message_count; i++)
        call_count += json_array_size(field(json_array_get(request->messages, i), "calls"));
    chat->messages = prompts->messages = calloc(chat->message_count + 1, sizeof *chat->messages);
    chat->tools = prompts->tools = calloc(chat->tool_count + 1, sizeof *chat->tools);
    prompts->calls = calloc(call_count + 1, sizeof *prompts->calls);
    prompts->schemas = json_array();
    prompts->each = calloc(1, sizeof *prompts->each);
    if (!prompts->messages || !prompts->tools || !prompts->calls || !prompts->each) {
        refuse_for_memory(&request->refusal);
        return;
    }
    prompts->count = 1;
    fill_messages(request->messages, prompts->messages, prompts->calls);
    fill_tools(prompts, request);
    ds4p_token *tokens = NULL;
    size_t count;
    ds4p_error error;
    if (!request->refusal.status &&
        check_library(request,
                      ds4p_chat_tokenize(ds4p_model_tokenizer(request->offer->model), chat, &tokens,
                                         &count, &error),
                      &error))
        append(request, prompts->each, tokens, count);
    ds4p_free(tokens);
}

void prompts_open(struct prompts *prompts, struct request *request) {
    *prompts = (struct prompts){0};
    if (!request->refusal.status) (request->prompt ? open_texts : open_chat)(prompts, request);
}

void prompts_close(struct prompts *prompts) {
    for (size_t i = 0; i < prompts->count; i++) free(prompts->each[i].items);
    free(prompts->each);
    free(prompts->given);
    free(prompts->messages);
    free(prompts->calls);
    free(prompts->tools);
    json_decref(prompts->schemas);
}
