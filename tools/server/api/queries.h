/* Requests that the tokenizer answers, without the engine and its queue. */
#pragma once

#include "tools/server/request/request.h"

/* Gives the answer as a new reference, or leaves a refusal. */
typedef json_t *query_answerer(struct request *request);
query_answerer count_response_tokens, count_message_tokens, count_chat_tokens;
/* These are llama.cpp's. */
query_answerer answer_tokenize, answer_detokenize, answer_apply_template;

/* In llama.cpp's terms, as a new reference. */
json_t *describe_sampling(const ds4p_sampler_options *sampling, int64_t limit);
