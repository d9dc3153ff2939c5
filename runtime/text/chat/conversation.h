/* A ds4p_chat, checked against the model's format and with its JSON parsed. */
#pragma once

#include "ds4pager/engine.h"

#include <jansson.h>

enum { MOST_TOOLS = 16384 };

struct message {
    ds4p_role role;
    const char *content;   /* never NULL */
    const char *reasoning; /* or NULL */
    /* [{"name", "arguments"}, ...], or NULL if there are none. The arguments are the text of a JSON
     * object. */
    json_t *calls;
    char *own_text; /* or NULL: what the two texts point into, if not the caller's */
};

struct conversation {
    struct message *messages; /* has a first, even if `count` leaves out the one to be continued */
    size_t count;
    size_t leading;                        /* system messages that come before all others */
    size_t after_last[DS4P_ROLE_TOOL + 1]; /* the index after each role's last message, or zero */
    bool in_thinking_mode;                 /* as the prompt is laid out */
    bool thinks;                           /* the reply may have reasoning still to come */
    json_t *tools;  /* [{"name", "description", "parameters"}, ...], or NULL if there are none */
    json_t *strict; /* for each tool, a boolean */
    json_t *listed; /* the tools that the prompt declares, or NULL if there are none */
    json_t *tools_by_name;
    json_t *schema; /* of the reply, or NULL */
    /* Of a reply that the model is to continue, or NULL. With no text, it is still thinking. */
    const char *reply_start, *reply_reasoning;
    ds4p_chat chat; /* for its plain fields */
};

/* `conversation` is the caller's to free even after a failure. It borrows the chat's strings. */
ds4p_status conversation_import(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct conversation *conversation, ds4p_error *error);
void conversation_free(struct conversation *conversation);

/* Whether message `index` follows the last that has one of the `roles`, a set of bits. Formats drop
 * the reasoning that comes before the latest question. */
bool follows_last(const struct conversation *conversation, size_t index, unsigned roles);

/* Whether all reasoning is kept, so that no message changes what came before it. */
static inline bool keeps_reasoning(const struct conversation *conversation) {
    return conversation->chat.keep_reasoning == DS4P_SWITCH_ON;
}

static inline const char *member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
