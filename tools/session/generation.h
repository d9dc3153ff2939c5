/* The one loop that generates tokens, for every command: it reads what is new in a prompt, and
 * replies. */
#pragma once

#include "tools/session/conversation_settings.h"
#include "tools/session/session.h"

/* Fails unless the model's chat format can do as --think says. */
enum outcome generation_check_thinking(const struct session *session, ds4p_switch think);

/* Plans and loads a session. Unless -c was given, the context is the longest that is affordable. */
enum outcome generation_load(struct session *session, const struct conversation_settings *settings);

enum ending {
    ENDING_REPLY, /* the model ended it */
    ENDING_LIMIT,
    ENDING_CONTEXT,
    ENDING_STOPPED,   /* by `is_stopped` */
    ENDING_CANCELLED, /* by a signal, or through `watch` */
    ENDING_ERROR,     /* of this reply */
    ENDING_FAULT,     /* of the engine, which is then no longer to be trusted */
};

struct pause {
    bool (*is_wanted)(void *user); /* or NULL */
    void *user;
};

enum { MOST_GENERATIONS = 64 };

enum generation_stage { GENERATION_NEW, GENERATION_READING, GENERATION_DECODING, GENERATION_ENDED };

struct generation {
    ds4p_sequence *sequence; /* NULL for the engine's first */
    struct watch *watch;     /* or NULL */
    const ds4p_token *prompt;
    size_t prompt_tokens;
    bool is_chat, fresh, is_private, ignore_eos;
    int64_t limit; /* negative for none */
    ds4p_sampler *sampler;
    ds4p_reply *reply; /* NULL for bare tokens */

    /* Each of these may be NULL. This is given the logits after every position that is evaluated.
     */
    void (*on_logits)(void *user, size_t position, const float *logits);
    /* Each token, with the logits that it was drawn from, before `reply` has it. */
    void (*on_token)(void *user, ds4p_token token, const float *logits);
    void *user;
    bool is_stopped; /* for any callback to set */
    /* For benchmarks: as in ds4p_batch, for the next token that is evaluated. */
    const uint32_t *routing;
    uint32_t routing_layers;

    enum generation_stage stage;
    ds4p_token token;      /* the latest */
    bool token_is_pending; /* it is evaluated only if another is to follow */
    enum ending ending;
    ds4p_error error;
    size_t reused_tokens, generated_tokens, decoded_tokens;
    double prompt_seconds, reply_seconds;
    double replying_since;
    struct pause pause;
    double decode_seconds; /* the engine's part of `reply_seconds` */
};

static inline bool generation_failed_to_read(const struct generation *generation) {
    return generation->ending == ENDING_ERROR && generation->error.status == DS4P_IO;
}

/* Opens the sampler, whose penalties count the prompt too if they have a window. */
ds4p_status generation_open_sampler(struct generation *generation, const ds4p_model *model,
                                    ds4p_sampler_options options);

/* For a caller that interleaves several. Each goes through its stages, by these three. The first
 * reads the prompt until `pause` asks it not to, and draws a token once all is read. */
void generation_read(struct generation *generation, struct session *session, struct pause pause);
/* Evaluates each one's pending token, in one pass, and draws the next. */
void generation_decode(struct generation *const *generations, size_t count,
                       struct session *session);
/* Ends one that has been cancelled, so that it need not wait for its turn. */
void generation_heed_cancel(struct generation *generation, struct session *session);

/* Ends one because the engine has failed at other work. */
void generation_fail(struct generation *generation, struct session *session,
                     const ds4p_error *fault);

/* Evaluates the pending token, and draws the next. False once the reply has its `ending`. */
bool generation_step(struct generation *generation, struct session *session);
/* Reads the prompt, and steps to the end. */
void generation_run(struct generation *generation, struct session *session);
/* How a command ends that has nothing else to do. Prints the error, if there is one. */
enum outcome generation_outcome(const struct generation *generation);

/* "412 tokens read at 950 tokens/s, 3,100 reused; 57 written at 21.4 tokens/s" */
void generation_print(const struct generation *generation, const char *before, const char *after);
