/* The fields that the protocols share. */
#pragma once

#include "tools/server/request/request.h"

/* Sampling, limits, streaming and caching. Also refuses what would change the answer and is not
 * supported, and warns of any other field that is not among `own`, such as "messages|tools". */
void read_common_fields(struct request *request, const char *own);
/* The same, for a route that needs the model's chat format. */
void read_chat_fields(struct request *request, const char *own);

/* How many replies each prompt gets. */
void read_samples(struct request *request);
/* `key` is the number of alternatives to give for each token. */
void read_scoring(struct request *request, const char *key);
/* {"type": "json_schema", ...}, with the schema in it or under "json_schema". */
void read_format(struct request *request, const json_t *object, const char *key);
void read_schema(struct request *request, const json_t *object, const char *key);
