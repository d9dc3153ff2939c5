/* Holds a reply's tokens to its schema and its choice of tools. A NULL constraint allows all. */
#pragma once

#include "runtime/text/chat/conversation.h"

struct constraint;

/* Gives NULL if any reply will do. Close it even after a failure. */
ds4p_status constraint_open(const ds4p_tokenizer *tokenizer,
                            const struct conversation *conversation, struct constraint **constraint,
                            ds4p_error *error);
void constraint_close(struct constraint *constraint);

/* As ds4p_sample(), among the tokens that may come next. */
ds4p_status constraint_sample(struct constraint *constraint, ds4p_sampler *sampler,
                              const float *logits, ds4p_token *token, ds4p_error *error);
/* Moves past a token of the vocabulary that does not end the reply, or fails if it may not come. */
ds4p_status constraint_take(struct constraint *constraint, ds4p_token token, ds4p_error *error);
