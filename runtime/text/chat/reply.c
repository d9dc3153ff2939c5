/* A reply being generated: steers its sampling, and feeds its tokens to the parser. */
#include "base/error.h"
#include "runtime/text/chat/constraint.h"
#include "runtime/text/chat/reply_parser.h"
#include "runtime/text/chat/thinking.h"

#include <stdlib.h>
#include <string.h>

struct ds4p_reply {
    const ds4p_tokenizer *tokenizer;
    struct reply_parser parser;
    struct constraint *constraint;
    struct thinking_guard thinking;
    bool has_ended; /* the last token, sampled or added, ends a reply */
};

static ds4p_status parser_status(const ds4p_reply *reply, ds4p_error *error) {
    return reply_parser_is_out_of_memory(&reply->parser) ? fail_out_of_memory(error) : DS4P_OK;
}

/* A reply that is continued has had the markup that a constraint expects first. */
static ds4p_status pass_opening(ds4p_reply *reply, const struct conversation *conversation,
                                ds4p_error *error) {
    if (!reply->constraint || !conversation->thinks) return DS4P_OK;
    const struct reply_syntax *syntax = reply->tokenizer->chat_format->reply;
    const char *opening = conversation->reply_start       ? syntax->text_open
                          : conversation->reply_reasoning ? syntax->think_open
                                                          : NULL;
    if (!opening) return DS4P_OK;
    ds4p_token *tokens;
    size_t count;
    ds4p_status status = ds4p_tokenize(reply->tokenizer, opening, strlen(opening),
                                       DS4P_TOKENIZE_PARSE_SPECIAL, &tokens, &count, error);
    for (size_t i = 0; i < count && status == DS4P_OK; i++)
        status = constraint_take(reply->constraint, tokens[i], error);
    free(tokens);
    return status;
}

static ds4p_status follow(ds4p_reply *reply, const struct conversation *conversation,
                          ds4p_reply_callback *on_part, void *user, ds4p_error *error) {
    reply_parser_start(&reply->parser, conversation ? reply->tokenizer->chat_format : NULL,
                       conversation, on_part, user);
    thinking_start(&reply->thinking, reply->tokenizer, &reply->parser, conversation);
    if (!conversation) return DS4P_OK;
    TRY(parser_status(reply, error));
    TRY(constraint_open(reply->tokenizer, conversation, &reply->constraint, error));
    reply->parser.is_constrained = reply->constraint;
    return pass_opening(reply, conversation, error);
}

ds4p_status ds4p_reply_open(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                            ds4p_reply_callback *on_part, void *user, ds4p_reply **reply,
                            ds4p_error *error) {
    if (!(*reply = calloc(1, sizeof **reply))) return fail_out_of_memory(error);
    (*reply)->tokenizer = tokenizer;
    struct conversation conversation = {0};
    ds4p_status status =
        chat ? conversation_import(tokenizer, chat, &conversation, error) : DS4P_OK;
    if (status == DS4P_OK)
        status = follow(*reply, chat ? &conversation : NULL, on_part, user, error);
    conversation_free(&conversation);
    if (status != DS4P_OK) {
        ds4p_reply_close(*reply);
        *reply = NULL;
    }
    return status;
}

void ds4p_reply_close(ds4p_reply *reply) {
    if (!reply) return;
    reply_parser_free(&reply->parser);
    constraint_close(reply->constraint);
    thinking_free(&reply->thinking);
    free(reply);
}

ds4p_status ds4p_reply_sample(ds4p_reply *reply, ds4p_sampler *sampler, const float *logits,
                              ds4p_token *token, ds4p_error *error) {
    TRY(thinking_sample(&reply->thinking, reply->constraint, sampler, logits, token, error));
    reply->has_ended = ds4p_token_ends_reply(reply->tokenizer, *token);
    return DS4P_OK;
}

ds4p_status ds4p_reply_add(ds4p_reply *reply, ds4p_token token, ds4p_error *error) {
    reply->has_ended = ds4p_token_ends_reply(reply->tokenizer, token);
    if (reply->has_ended || (uint32_t)token >= ds4p_vocabulary_size(reply->tokenizer))
        return DS4P_OK;
    struct token read =
        token_as_read(reply->tokenizer->vocabulary.tokens[token], reply->parser.rules.syntax);
    TRY(constraint_take(reply->constraint, token, error));
    thinking_count(&reply->thinking, token);
    if (!read.is_control || reply_parser_wants(&reply->parser, read.text))
        reply_parser_add(&reply->parser, read.text, read.length);
    return parser_status(reply, error);
}

ds4p_status ds4p_reply_end(ds4p_reply *reply, ds4p_error *error) {
    reply_parser_end(&reply->parser, reply->has_ended ? REPLY_ENDED : REPLY_CUT);
    return parser_status(reply, error);
}

uint32_t ds4p_reply_reasoning_tokens(const ds4p_reply *reply) {
    return reply->thinking.tokens;
}
