/* The fields that the protocols share. */
#pragma once

#include "tools/server/request/request.h"

/* Sampling, streaming and caching. Also refuses what is known to be unsupported, and warns of any
 * other field that is not among `own`, such as "messages|tools". */
void read_common_fields(struct request *request, const char *own);

void read_limit(struct request *request, const char *key);
void read_stops(struct request *request, const char *key);

/* `key` is what asked, for the refusal. */
void set_thinking(struct request *request, const char *key, bool thinks);
/* A word from "none" to "max". It turns thinking on or off too, if `switches`. */
void read_effort(struct request *request, const json_t *object, const char *key, bool switches);
/* "thinking": {"type": "enabled", "budget_tokens": 1024} */
void read_thinking(struct request *request);

/* OpenAI's tools and tool_choice. Chat completions nest each tool under "function". */
void read_openai_tools(struct request *request);
/* {"type": "json_schema", ...}, with the schema in it or under "json_schema". */
void read_format(struct request *request, const json_t *object, const char *key);
