/* Reads the tools of any API into a request's `tools`, where each is a function under the name that
 * the model is told: {"kind", "name", "namespace", "description", "parameters", "strict",
 * "unlisted", "announced"}. What only a hosted service could run is left out. */
#pragma once

#include "tools/server/request/request.h"

/* The form in which the client wants a call. */
enum tool_kind {
    TOOL_FUNCTION,
    TOOL_CUSTOM, /* one text, which the model writes as the argument `input` */
    TOOL_SEARCH, /* the client's own search for more tools */
};

/* These read the choice of tools too. OpenAI's comes after the conversation, which may add tools.
 */
void read_anthropic_tools(struct request *request);
void read_openai_tools(struct request *request);
void read_openai_tool_choice(struct request *request);
void tools_add_listed(struct request *request, const json_t *tools);

/* A tool that comes or goes in mid-conversation stays out of the list at the start, so that the
 * prompt keeps its prefix. Each of these gives the text that tells the model, as a new string.
 * `tools` is a definition, a reference to one, or a list of those. */
json_t *tools_add_late(struct request *request, const json_t *tools);
json_t *tools_announce(struct request *request, const char *name);
json_t *tools_withdraw(const json_t *reference);

/* The model's name for a tool, as a new string. `space` may be NULL. */
json_t *tool_full_name(const char *space, const char *name);
/* The tool that the model means, even if it has left out the namespace; or NULL. */
const json_t *tools_find(const struct request *request, const char *name);
