/* Jobs waiting for the engine, which takes them in order of arrival, a few at a time. */
#pragma once

#include "tools/server/jobs/gate.h"
#include "tools/server/jobs/scheduler.h"

struct queue_counters {
    uint64_t waiting, running;
    uint64_t completed, cancelled, failed, turned_away;
    uint64_t prompt_tokens, reused_tokens, generated_tokens;
};

struct queue {
    struct session *session;
    uint64_t limit;       /* of those waiting */
    double sleep_after_s; /* of idleness */
    struct gate gate;     /* which a request passes before it is read */

    pthread_mutex_t lock; /* for the rest; taken before a job's */
    pthread_cond_t changed;
    struct job *first;
    struct scheduler scheduler; /* of which others read only the slots' jobs and their count */
    struct queue_counters counters;
    unsigned failed_reads;  /* steps lost to them since a request was completed */
    struct refusal closure; /* why no more jobs are taken */
};

void queue_init(struct queue *queue, struct session *session, uint64_t limit, uint32_t slots,
                double sleep_after_s);
void queue_destroy(struct queue *queue);

/* Lets requests through the gate, once the model has loaded. */
void queue_open(struct queue *queue);
/* Runs jobs on this thread until a signal comes. If the engine fails first, so
 * does this and every job that waits, and new requests are held at the gate. */
enum outcome queue_serve(struct queue *queue);
/* Fails the jobs that are left, and all later requests. */
void queue_close(struct queue *queue, const char *reason);

/* Refuses the job's request if the queue is full or closed. */
void queue_submit(struct queue *queue, struct job *job);
/* Cancels a submitted job unless it has finished, and returns once the engine is done with it. */
void queue_withdraw(struct queue *queue, struct job *job);

/* `closure` has no status while the engine is sound. */
struct queue_counters queue_state(struct queue *queue, struct refusal *closure);

struct slot_state {
    bool is_processing;
    uint64_t prompt_tokens, prompt_tokens_read; /* as in struct watch */
};

struct slot_state queue_slot_state(struct queue *queue, uint32_t slot);
