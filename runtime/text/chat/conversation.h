/* A ds4p_chat, checked against the model's format and with its JSON parsed. */
#pragma once

#include "ds4pager/engine.h"

#include <jansson.h>

enum { MOST_TOOLS = 1024 };

struct message {
    ds4p_role role;
    const char *content;   /* never NULL */
    const char *reasoning; /* or NULL */
    json_t *calls;         /* [{"name", "arguments"}, ...], or NULL if there are none */
};

struct conversation {
    struct message *messages; /* at least one */
    size_t count;
    bool thinks;
    json_t *tools;  /* [{"name", "description", "parameters"}, ...], or NULL if there are none */
    json_t *strict; /* for each tool, a boolean */
    json_t *schema; /* of the reply, or NULL */
    const char *reply_start; /* what the model is to continue, or NULL */
    ds4p_chat chat;          /* for its plain fields */
};

/* `conversation` is the caller's to free even after a failure. It borrows the chat's strings. */
ds4p_status conversation_import(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct conversation *conversation, ds4p_error *error);
void conversation_free(struct conversation *conversation);

/* Whether message `index` follows the last that has one of the `roles`, a set of bits. Formats drop
 * the reasoning that comes before the latest question. */
bool follows_last(const struct conversation *conversation, size_t index, unsigned roles);

static inline const char *member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* The one of `tools` with this name, or NULL. */
json_t *find_tool(const json_t *tools, const char *name);
