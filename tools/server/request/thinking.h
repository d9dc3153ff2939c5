/* Whether, how long and how visibly a model thinks, in the spelling of any client. What the model
 * cannot do is passed over with a warning, since agents ask the same of every model. */
#pragma once

#include "tools/server/request/request.h"

#define THINKING_FIELDS                                                                            \
    "reasoning_effort|reasoning|thinking|think|enable_thinking|thinking_mode|thinking_budget|"     \
    "thinking_budget_tokens|thinking_token_budget|reasoning_budget|reasoning_budget_tokens|"       \
    "preserve_thinking|preserve_reasoning|clear_thinking|drop_thinking|include_reasoning"

/* Those fields, from the server's own chat_template_kwargs, the body, and the body's. */
void read_thinking(struct request *request);
/* A word from "none" to "max". It turns thinking on or off too, if `switches`. */
void read_effort(struct request *request, const json_t *object, const char *key, bool switches);

/* An effort that changes in mid-conversation leaves the start of the prompt alone. This gives the
 * text that tells the model, as a new string, or NULL. */
json_t *read_late_effort(struct request *request, const json_t *object);

/* Any of `abilities`, of ds4p_chat_abilities(). */
bool model_can(const struct request *request, uint32_t abilities);
