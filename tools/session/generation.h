/* One turn of a conversation, for `chat` and `serve`: reads what is new in a prompt, and replies.
 */
#pragma once

#include "tools/session/session.h"

struct conversation_settings {
    struct integer cache_ram, limit;
};

extern const struct option_spec conversation_options[];

/* Fails unless the model's chat format can do as --think says. */
enum outcome generation_check_thinking(const struct session *session, ds4p_switch think);

/* Plans and loads a session. Unless -c was given, the context is the longest that is affordable. */
enum outcome generation_load(struct session *session, const struct conversation_settings *settings);

enum ending {
    ENDING_REPLY, /* the model ended it */
    ENDING_LIMIT,
    ENDING_CONTEXT,
    ENDING_STOPPED,   /* by `is_stopped` */
    ENDING_CANCELLED, /* by a signal, or the session's `is_cancelled` */
    ENDING_ERROR,     /* of this reply */
    ENDING_FAULT,     /* of the engine, which is then no longer to be trusted */
};

struct generation {
    const ds4p_token *prompt;
    size_t prompt_tokens;
    bool is_chat, fresh, ignore_eos;
    int64_t limit; /* negative for none */
    ds4p_sampler *sampler;
    ds4p_reply *reply;
    bool is_stopped; /* for the reply's callback to set */

    enum ending ending;
    ds4p_error error;
    size_t reused_tokens, generated_tokens;
    size_t decoded_tokens; /* the last that is generated need not be evaluated */
    double prompt_seconds, reply_seconds;
};

void generation_run(struct generation *generation, struct session *session);

/* "412 tokens read at 950 tokens/s, 3,100 reused; 57 written at 21.4 tokens/s" */
void generation_print(const struct generation *generation, const char *before, const char *after);
