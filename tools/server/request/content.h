/* Turns a message's parts into text, in any API. A client sends its history again with every
 * request, so a part that the model cannot read becomes a note and is never refused. */
#pragma once

#include "tools/server/request/request.h"

/* A string, a part or a list of those, as one new string; NULL if it is absent. */
json_t *read_content(struct request *request, const json_t *object, const char *key);
/* The same for a tool's result, which may be any JSON. */
json_t *read_result(struct request *request, const json_t *object, const char *key);
json_t *read_part(struct request *request, json_t *part);

/* Adds a message's `content` to the conversation, with the thinking, calls and results among its
 * blocks. Gives the message that took its last text, or NULL. An assistant's joins the last reply.
 */
json_t *read_blocks(struct request *request, ds4p_role role, const json_t *given);
/* Only the last message, which the client has yet to keep, can be refused for its role or content.
 */
ds4p_role read_role(struct request *request, const json_t *message, bool is_last);

/* What stands in for something of this type, as a new string. */
json_t *note_left_out(const char *type);
