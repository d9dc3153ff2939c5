/* A request made ready for the engine, and the answer as far as it has got. A connection's thread
 * makes it and reads it; the engine's thread runs it. */
#pragma once

#include "base/buffer.h"
#include "base/units.h"
#include "tools/server/request/request.h"
#include "tools/session/generation.h"

#include <pthread.h>

/* A run of text or reasoning, or one call. */
struct block {
    ds4p_reply_part_kind kind;
    struct buffer text;
    char *name;
    struct block *next;
};

struct job {
    struct request *request;
    const char *route;
    ds4p_token *tokens;
    struct job *next; /* in the queue */

    /* The engine's thread has these until `is_finished`. */
    struct generation generation;
    struct buffer held; /* text that may start a stop sequence */
    const char *stop;   /* the one that was met */
    struct refusal failure;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    struct block *blocks, *last_block;
    bool is_finished;
};

/* Tokenizes the request and checks all of it, or refuses it. Close the job either way. */
void job_open(struct job *job, struct request *request, const char *route);
/* Refuses a prompt that leaves no room for a reply. */
void job_check_length(struct job *job);
void job_close(struct job *job);

void job_run(struct job *job, struct session *session);
/* After this the job may be gone at any moment. */
void job_finish(struct job *job);

/* With its lock held: returns when it has changed, or after a while. */
void job_await(struct job *job, double seconds);
bool job_made_calls(const struct job *job);
