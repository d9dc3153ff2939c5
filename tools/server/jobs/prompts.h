/* A request's prompts as tokens: one for a chat, and any number of texts to continue. */
#pragma once

#include "base/list.h"
#include "tools/server/request/request.h"

typedef LIST(ds4p_token) token_list;

/* It points into the request. */
struct prompts {
    token_list *each;
    const json_t **given; /* what each was made of; NULL for a chat */
    size_t count;

    ds4p_chat chat;
    ds4p_message *messages;
    ds4p_tool_call *calls;
    ds4p_tool *tools;
    json_t *schemas; /* of the tools, written out */
};

/* Either fills them in, or refuses the request. Close them either way. */
void prompts_open(struct prompts *prompts, struct request *request);
void prompts_close(struct prompts *prompts);

/* Appends a string, a token id, or a list of those. `flags` are those of ds4p_tokenize(). */
void tokenize_given(struct request *request, const char *key, const json_t *given, uint32_t flags,
                    token_list *tokens);

/* Refuses the request unless the library has accepted it. */
bool check_library(struct request *request, ds4p_status status, const ds4p_error *error);
