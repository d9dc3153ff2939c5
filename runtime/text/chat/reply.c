/* A reply being generated: steers its sampling, and feeds its tokens to the parser. */
#include "base/error.h"
#include "runtime/text/chat/constraint.h"
#include "runtime/text/chat/reply_parser.h"

#include <stdlib.h>
#include <string.h>

/* Tokens of reasoning, for formats that have no way to ask for less. */
static const uint32_t effort_budgets[DS4P_EFFORT_MAX + 1] = {
    [DS4P_EFFORT_LOW] = 1024, [DS4P_EFFORT_MEDIUM] = 8192};

struct ds4p_reply {
    const ds4p_tokenizer *tokenizer;
    struct reply_parser parser;
    struct constraint *constraint;
    uint32_t reasoning_tokens, budget;
    ds4p_token *closing; /* the tokens that end reasoning which is over budget */
    size_t closing_count, closed;
};

static ds4p_status follow(ds4p_reply *reply, const struct conversation *conversation,
                          ds4p_error *error) {
    const struct chat_format *format = reply->parser.format = reply->tokenizer->chat_format;
    const ds4p_chat *chat = &conversation->chat;
    if (chat->tool_choice != DS4P_TOOL_CHOICE_NONE)
        reply->parser.tools = json_incref(conversation->tools);
    reply_parser_start(&reply->parser, conversation->thinks);

    TRY(constraint_open(reply->tokenizer, conversation, &reply->constraint, error));

    reply->budget = chat->thinking_budget;
    if (!reply->budget && !format->states_effort) reply->budget = effort_budgets[chat->effort];
    if (!reply->budget || !conversation->thinks) return DS4P_OK;
    const char *close = format->reply->think_close;
    return ds4p_tokenize(reply->tokenizer, close, strlen(close), DS4P_TOKENIZE_PARSE_SPECIAL,
                         &reply->closing, &reply->closing_count, error);
}

static ds4p_status start_reply(ds4p_reply *reply, const ds4p_chat *chat, ds4p_error *error) {
    if (!chat) {
        reply_parser_start(&reply->parser, false);
        return DS4P_OK;
    }
    struct conversation conversation;
    ds4p_status status = conversation_import(reply->tokenizer, chat, &conversation, error);
    if (status == DS4P_OK) status = follow(reply, &conversation, error);
    conversation_free(&conversation);
    return status;
}

ds4p_status ds4p_reply_open(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                            ds4p_reply_callback *on_part, void *user, ds4p_reply **reply,
                            ds4p_error *error) {
    if (!(*reply = calloc(1, sizeof **reply))) return fail_out_of_memory(error);
    (*reply)->tokenizer = tokenizer;
    (*reply)->parser = (struct reply_parser){.on_part = on_part, .user = user};
    ds4p_status status = start_reply(*reply, chat, error);
    if (status != DS4P_OK) {
        ds4p_reply_close(*reply);
        *reply = NULL;
    }
    return status;
}

void ds4p_reply_close(ds4p_reply *reply) {
    if (!reply) return;
    json_decref(reply->parser.tools);
    reply_parser_free(&reply->parser);
    constraint_close(reply->constraint);
    free(reply->closing);
    free(reply);
}

/* `id` is in the vocabulary. */
static struct token token_as_read(const ds4p_reply *reply, ds4p_token id) {
    struct token token = reply->tokenizer->vocabulary.tokens[id];
    const struct call_syntax *calls = reply->parser.tools ? reply->parser.format->calls : NULL;
    if (token.is_markup && calls && calls->open_token &&
        strcmp(token.text, calls->open_token) == 0) {
        token.text = calls->open;
        token.length = strlen(calls->open);
    }
    return token;
}

static bool must_close_reasoning(const ds4p_reply *reply) {
    return reply->closed < reply->closing_count &&
           (reply->closed > 0 ||
            (reply->parser.zone == ZONE_REASONING && reply->reasoning_tokens >= reply->budget));
}

ds4p_status ds4p_reply_sample(ds4p_reply *reply, ds4p_sampler *sampler, const float *logits,
                              ds4p_token *token, ds4p_error *error) {
    if (must_close_reasoning(reply)) {
        *token = reply->closing[reply->closed++];
        return DS4P_OK;
    }
    return constraint_sample(reply->constraint, sampler, logits, token, error);
}

ds4p_status ds4p_reply_add(ds4p_reply *reply, ds4p_token token, ds4p_error *error) {
    if ((uint32_t)token >= ds4p_vocabulary_size(reply->tokenizer)) return DS4P_OK;
    struct token read = token_as_read(reply, token);
    if (read.ends_reply) return DS4P_OK;
    TRY(constraint_take(reply->constraint, token, error));
    reply->reasoning_tokens += reply->parser.zone == ZONE_REASONING;
    if (!read.is_control || reply_parser_wants(&reply->parser, read.text))
        reply_parser_add(&reply->parser, read.text, read.length);
    return reply->parser.is_out_of_memory ? fail_out_of_memory(error) : DS4P_OK;
}

ds4p_status ds4p_reply_end(ds4p_reply *reply, ds4p_error *error) {
    reply_parser_end(&reply->parser);
    return reply->parser.is_out_of_memory ? fail_out_of_memory(error) : DS4P_OK;
}

uint32_t ds4p_reply_reasoning_tokens(const ds4p_reply *reply) {
    return reply->reasoning_tokens;
}
