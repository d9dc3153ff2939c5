#include "tools/server/jobs/queue.h"

#include "base/clock.h"
#include "base/threads.h"
#include "tools/io/interrupt.h"

#include <math.h>

/* Requests in a row. The descriptors may then be dead, as after a disk was plugged in again. */
enum { MOST_FAILED_READS = 3 };

static const double signal_poll_s = 0.1;
/* An agent's next request often comes at once, and should not wait for a save. */
static const double idle_after_s = 1;

void queue_init(struct queue *queue, struct session *session, uint64_t limit) {
    *queue = (struct queue){.session = session, .limit = limit};
    pthread_mutex_init(&queue->lock, NULL);
    condition_init(&queue->changed);
    gate_init(&queue->gate);
}

void queue_destroy(struct queue *queue) {
    gate_destroy(&queue->gate);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
}

/* Where `job` is linked, or else the end of the list. */
static struct job **link_to(struct queue *queue, const struct job *job) {
    struct job **link = &queue->first;
    while (*link && *link != job) link = &(*link)->next;
    return link;
}

static struct job *unlink_job(struct queue *queue, struct job **link) {
    struct job *job = *link;
    *link = job->next;
    queue->session->activity.requests_waiting = --queue->counters.waiting;
    return job;
}

void queue_submit(struct queue *queue, struct job *job) {
    struct refusal *refusal = &job->request->refusal;
    pthread_mutex_lock(&queue->lock);
    uint64_t ahead = queue->counters.waiting + (queue->running != NULL);
    if (queue->closure.status) {
        *refusal = queue->closure;
    } else if (ahead > queue->limit) {
        refuse(refusal, HTTP_TOO_MANY, NULL,
               "the queue is full. Try again shortly, or raise the server's --queue.");
        queue->counters.turned_away++;
    } else {
        *link_to(queue, NULL) = job;
        queue->session->activity.requests_waiting = ++queue->counters.waiting;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    if (ahead > 0 && !refusal->status)
        console_note("%s: waits behind %s request%s", job->route, format_count(ahead).text,
                     plural(ahead));
}

void queue_withdraw(struct queue *queue, struct job *job) {
    pthread_mutex_lock(&queue->lock);
    struct job **link = link_to(queue, job);
    if (*link) {
        unlink_job(queue, link);
        queue->counters.cancelled++;
    }
    while (queue->running == job) {
        queue->session->is_cancelled = true;
        pthread_cond_wait(&queue->changed, &queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
}

struct queue_counters queue_state(struct queue *queue, struct refusal *closure) {
    pthread_mutex_lock(&queue->lock);
    struct queue_counters counters = queue->counters;
    counters.running = queue->running != NULL;
    *closure = queue->closure;
    pthread_mutex_unlock(&queue->lock);
    return counters;
}

static void fail_waiting(struct queue *queue) {
    while (queue->first) {
        struct job *job = unlink_job(queue, &queue->first);
        job->failure = queue->closure;
        queue->counters.failed++;
        job_finish(job);
    }
}

static void log_job(const struct job *job) {
    static const char *const endings[] = {[ENDING_REPLY] = "",
                                          [ENDING_LIMIT] = "; token limit",
                                          [ENDING_CONTEXT] = "; context full",
                                          [ENDING_STOPPED] = "",
                                          [ENDING_CANCELLED] = "; cancelled",
                                          [ENDING_ERROR] = "; failed",
                                          [ENDING_FAULT] = "; failed"};
    const struct generation *generation = &job->total;
    generation_print(generation, make_label("%s: ", job->route).text, endings[generation->ending]);
    if (generation->ending >= ENDING_ERROR) console_complain("%s", generation->error.message);
}

static void count_job(struct queue_counters *counters, const struct job *job) {
    const struct generation *generation = &job->total;
    if (generation->ending == ENDING_CANCELLED)
        counters->cancelled++;
    else if (job->failure.status)
        counters->failed++;
    else
        counters->completed++;
    counters->prompt_tokens += generation->prompt_tokens;
    counters->reused_tokens += generation->reused_tokens;
    counters->generated_tokens += generation->generated_tokens;
}

static bool has_engine_failed(struct queue *queue, const struct generation *generation) {
    if (generation->ending < ENDING_CANCELLED) queue->failed_reads = 0;
    queue->failed_reads += generation_failed_to_read(generation);
    return generation->ending == ENDING_FAULT || queue->failed_reads == MOST_FAILED_READS;
}

/* Called with the lock held, which it drops meanwhile. */
static void run_first(struct queue *queue) {
    struct job *job = queue->running = unlink_job(queue, &queue->first);
    queue->session->is_cancelled = false;
    pthread_mutex_unlock(&queue->lock);
    job_run(job, queue->session);
    log_job(job);
    pthread_mutex_lock(&queue->lock);

    count_job(&queue->counters, job);
    if (has_engine_failed(queue, &job->total)) {
        refuse(
            &queue->closure, HTTP_UNAVAILABLE, NULL,
            "the engine has failed, and the model is being loaded again. Try again. The cause: %s",
            job->total.error.message);
        queue->closure.is_passing = true;
        gate_set(&queue->gate, GATE_LOADING); /* before the job's client can ask again */
        fail_waiting(queue);
    }
    job_finish(job);
    queue->running = NULL;
    pthread_cond_broadcast(&queue->changed);
}

/* Called with the lock held, which it drops meanwhile. */
static void save_while_idle(struct queue *queue) {
    pthread_mutex_unlock(&queue->lock);
    hot_list_save(&queue->session->hot_list, queue->session->engine);
    pthread_mutex_lock(&queue->lock);
}

void queue_open(struct queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->closure = (struct refusal){0};
    queue->failed_reads = 0;
    gate_set(&queue->gate, GATE_OPEN);
    pthread_mutex_unlock(&queue->lock);
}

enum outcome queue_serve(struct queue *queue) {
    double save_at = INFINITY;
    pthread_mutex_lock(&queue->lock);
    while (!interrupt_signal() && !queue->closure.status) {
        if (queue->first) {
            run_first(queue);
            save_at = clock_seconds() + idle_after_s;
        } else if (clock_seconds() >= save_at) {
            save_while_idle(queue);
            save_at = INFINITY;
        } else {
            condition_wait(&queue->changed, &queue->lock, signal_poll_s);
        }
    }
    enum outcome outcome = queue->closure.status ? FAILED : DONE;
    pthread_mutex_unlock(&queue->lock);
    return outcome;
}

void queue_close(struct queue *queue, const char *reason) {
    pthread_mutex_lock(&queue->lock);
    queue->closure = (struct refusal){0};
    refuse(&queue->closure, HTTP_UNAVAILABLE, NULL, "%s", reason);
    fail_waiting(queue);
    gate_set(&queue->gate, GATE_SHUT);
    pthread_mutex_unlock(&queue->lock);
}
