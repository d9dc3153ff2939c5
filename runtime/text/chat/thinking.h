/* Sees to it that thinking ends, and ends in an answer. It closes the thinking when that is over
 * its budget or loops, and when the model would end its reply there. */
#pragma once

#include "runtime/text/chat/constraint.h"
#include "runtime/text/chat/reply_parser.h"

enum { LONGEST_PERIOD = 2048 };

struct thinking_guard {
    const ds4p_tokenizer *tokenizer;
    struct reply_parser *parser;
    uint32_t tokens, budget; /* of reasoning; a budget of zero is none */

    ds4p_token recent[LONGEST_PERIOD]; /* a ring of the last of those tokens */
    /* For each period less one, how many in a row have equalled the token that far before. */
    uint32_t repeats[LONGEST_PERIOD];
    bool loops;

    ds4p_token *forced;
    size_t forced_count, forced_next;
    unsigned closings, refused_ends;
    bool has_answer;
    bool checks_calls; /* so one in the thinking, which no constraint saw, is to be written again */
};

/* `guard` is zeroed. `conversation` is NULL for plain text. */
void thinking_start(struct thinking_guard *guard, const ds4p_tokenizer *tokenizer,
                    struct reply_parser *parser, const struct conversation *conversation);
/* As constraint_sample(). */
ds4p_status thinking_sample(struct thinking_guard *guard, struct constraint *constraint,
                            ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                            ds4p_error *error);
/* Call it before the parser is given the token. */
void thinking_count(struct thinking_guard *guard, ds4p_token token);
void thinking_free(struct thinking_guard *guard);
