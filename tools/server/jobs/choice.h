/* One reply of a job, as far as it has got. OpenAI's word, since a request may ask for several. */
#pragma once

#include "base/buffer.h"
#include "tools/server/jobs/custom_input.h"
#include "tools/server/jobs/prompts.h"
#include "tools/server/jobs/scores.h"
#include "tools/server/request/tools.h"
#include "tools/session/generation.h"

#include <pthread.h>

/* A run of text or reasoning, or one call. */
struct block {
    ds4p_reply_part_kind kind;
    struct buffer text;
    /* Of a call, in the client's terms. One that the reply's end cut short is never closed. */
    char *name;
    const char *space;
    enum tool_kind tool_kind;
    bool is_closed;
    struct block *next;
};

struct choice {
    const struct request *request;
    const json_t *given_prompt; /* NULL for a chat */
    pthread_mutex_t *lock;      /* the job's */
    pthread_cond_t *changed;

    /* The engine's thread has these until `is_finished`. */
    struct generation generation;
    struct buffer held; /* text that may start a stop sequence */
    struct custom_input custom_input;
    const char *stop; /* the one that was met */
    uint32_t reasoning_tokens;
    bool is_out_of_memory;

    /* Under the lock. */
    struct block *blocks, *last_block;
    token_list tokens;    /* those generated */
    struct scores scores; /* of those, and first of the prompt's if it is echoed */
    bool is_finished;
};

/* `chat` is NULL for plain text. This checks its schemas too. */
ds4p_status choice_open_reply(struct choice *choice, const ds4p_chat *chat, ds4p_error *error);
/* Around its `generation`, which has ended already if the first has failed. */
void choice_begin(struct choice *choice, const ds4p_chat *chat, uint64_t seed);
void choice_end(struct choice *choice);
void choice_close(struct choice *choice);

bool choice_made_calls(const struct choice *choice);
bool choice_is_cut_short(const struct choice *choice);

static inline bool is_cut_call(const struct block *block) {
    return block->kind == DS4P_REPLY_CALL && !block->is_closed;
}

/* As a new string. */
json_t *choice_prompt_text(const struct choice *choice);
