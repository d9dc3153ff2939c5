#include "runtime/text/chat/constraint.h"

#include "base/error.h"
#include "runtime/sampling/sampler.h"
#include "runtime/text/chat/reply_grammar.h"
#include "runtime/text/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

struct constraint {
    const struct vocabulary *vocabulary;
    const struct call_syntax *calls; /* NULL if there are to be none */
    struct grammar grammar;
    struct matcher matcher;
};

ds4p_status constraint_open(const ds4p_tokenizer *tokenizer,
                            const struct conversation *conversation, struct constraint **constraint,
                            ds4p_error *error) {
    *constraint = NULL;
    if (!reply_is_constrained(conversation)) return DS4P_OK;
    struct constraint *opened = *constraint = calloc(1, sizeof **constraint);
    if (!opened || !grammar_init(&opened->grammar)) return fail_out_of_memory(error);
    opened->vocabulary = &tokenizer->vocabulary;
    if (conversation->tools && conversation->chat.tool_choice != DS4P_TOOL_CHOICE_NONE)
        opened->calls = tokenizer->chat_format->calls;
    term start;
    TRY(reply_grammar(tokenizer->chat_format, conversation, &opened->grammar, &start, error));
    matcher_start(&opened->matcher, &opened->grammar, start);
    return DS4P_OK;
}

void constraint_close(struct constraint *constraint) {
    if (!constraint) return;
    grammar_free(&constraint->grammar);
    free(constraint);
}

static bool allows(void *user, ds4p_token id) {
    struct constraint *constraint = user;
    if ((uint32_t)id >= constraint->vocabulary->count) return false;
    struct token token = token_as_read(constraint->vocabulary->tokens[id], constraint->calls);
    return token.ends_reply
               ? matcher_may_end(&constraint->matcher)
               : matcher_allows(&constraint->matcher, token.text, token.length, token.is_control);
}

ds4p_status constraint_sample(struct constraint *constraint, ds4p_sampler *sampler,
                              const float *logits, ds4p_token *token, ds4p_error *error) {
    struct token_filter filter = {constraint ? allows : NULL, constraint};
    ds4p_status status = sample_allowed(sampler, logits, filter, token, error);
    if (constraint) TRY(matcher_settle(&constraint->matcher, error));
    return status;
}

ds4p_status constraint_take(struct constraint *constraint, ds4p_token token, ds4p_error *error) {
    if (!constraint) return DS4P_OK;
    struct token read = token_as_read(constraint->vocabulary->tokens[token], constraint->calls);
    bool is_taken = matcher_take(&constraint->matcher, read.text, read.length, read.is_control);
    TRY(matcher_settle(&constraint->matcher, error));
    if (is_taken) return DS4P_OK;
    return fail(error, DS4P_INVALID,
                "token %d breaks the reply's schema or its choice of tools. Choose tokens with "
                "ds4p_reply_sample().",
                token);
}
