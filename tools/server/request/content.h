/* Turns a message's parts into text, in any API. A client sends its history again with every
 * request, so a part that the model cannot read becomes a note and is never refused. */
#pragma once

#include "tools/server/request/request.h"

/* A string, a part or a list of those, as one new string; NULL if it is absent. */
json_t *read_content(struct request *request, const json_t *object, const char *key);
/* The same for a tool's result, which may be any JSON. */
json_t *read_result(struct request *request, const json_t *object, const char *key);
json_t *read_part(struct request *request, json_t *part);

/* What stands in for something of this type, as a new string. */
json_t *note_left_out(const char *type);
