/* A request made ready for the engine, and the answer as far as it has got. A connection's thread
 * makes it and reads it; the engine's thread runs it. */
#pragma once

#include "base/units.h"
#include "tools/server/jobs/choice.h"

struct job {
    struct request *request;
    const char *route;
    struct prompts prompts;
    struct choice *choices; /* each prompt's samples in turn, which is the order that they run in */
    size_t choice_count;
    struct job *next; /* in the queue */
    struct watch watch;

    /* The engine's thread has these until `is_finished`. */
    size_t turn;             /* the choice that is running */
    struct generation total; /* the choices' counts, each prompt's once, and the last ending */
    uint32_t reasoning_tokens;
    struct refusal failure;

    pthread_mutex_t lock; /* for the rest, and for part of each choice */
    pthread_cond_t changed;
    bool is_finished;
};

/* Tokenizes the request and checks all of it, or refuses it. Close the job either way. */
void job_open(struct job *job, struct request *request, const char *route);
void job_close(struct job *job);

/* Starts the choice whose turn it is. */
void job_begin(struct job *job, ds4p_sequence *sequence);
/* The one that is running. */
static inline struct generation *job_generation(struct job *job) {
    return &job->choices[job->turn].generation;
}
/* Goes on to the next choice if that generation has ended. False once there is nothing to run. */
bool job_goes_on(struct job *job);
/* After this the job may be gone at any moment. */
void job_finish(struct job *job);

/* With its lock held: returns when it has changed, or after a while. */
void job_await(struct job *job, double seconds);
