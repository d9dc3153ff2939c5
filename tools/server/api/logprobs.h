/* A choice's scores in the two forms that OpenAI has had. Each gives those from the cursor on, as a
 * new reference, and moves it; or gives NULL if none were asked for. */
#pragma once

#include "tools/server/api/exchange.h"

/* [{"id", "token", "bytes", "logprob", "top_logprobs"}], without the token that ends the reply. */
json_t *logprobs_by_token(const struct choice *choice, struct cursor *cursor);
/* {"tokens", "token_logprobs", "top_logprobs", "text_offset"} */
json_t *logprobs_in_columns(const struct choice *choice, struct cursor *cursor);
