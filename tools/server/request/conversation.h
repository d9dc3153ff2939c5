/* Builds a request's `messages`: [{"role", "content", "reasoning", "calls", "call_id"}]. A message
 * lives as long as the request. */
#pragma once

#include "tools/server/request/request.h"

/* Each takes the reference to `content`, a string or NULL. */
json_t *request_add_message(struct request *request, ds4p_role role, json_t *content);
void request_add_result(struct request *request, const char *call_id, json_t *content);
/* The assistant's message that ends the conversation, which is added if there is none. */
json_t *request_last_reply(struct request *request);
/* Adds a piece to a message's "content" or "reasoning". */
void request_extend(struct request *request, json_t *message, const char *key, json_t *text);
/* Makes each of those one string, once all is read: joining piece by piece takes quadratic time. */
void request_join_texts(struct request *request);

/* `arguments` is an object, one written out, or NULL. */
void request_add_call(struct request *request, json_t *message, const char *id, const char *name,
                      json_t *arguments);
void request_add_custom_call(struct request *request, json_t *message, const char *id,
                             const char *name, const char *input);
