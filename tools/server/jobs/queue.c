#include "tools/server/jobs/queue.h"

#include "base/bounds.h"
#include "base/clock.h"
#include "base/threads.h"
#include "tools/io/interrupt.h"

#include <math.h>

/* In a row. The descriptors may then be dead, as after a disk was plugged in again. */
enum { MOST_FAILED_READS = 3 };

static const double signal_poll_s = 0.1;
/* An agent's next request often comes at once, and should not wait for a save. */
static const double idle_after_s = 1;

void queue_init(struct queue *queue, struct session *session, uint64_t limit, uint32_t slots,
                double sleep_after_s) {
    *queue = (struct queue){.session = session,
                            .limit = limit,
                            .sleep_after_s = sleep_after_s,
                            .scheduler = {.session = session, .slot_count = slots}};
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
    uint64_t ahead = queue->counters.waiting + queue->scheduler.running;
    uint64_t place = less(ahead + 1, queue->scheduler.slot_count); /* 0 if a slot is free for it */
    if (queue->closure.status) {
        *refusal = queue->closure;
    } else if (place > queue->limit) {
        refuse(refusal, HTTP_TOO_MANY, NULL,
               "the queue is full. Try again shortly, or raise the server's --queue.");
        queue->counters.turned_away++;
    } else {
        *link_to(queue, NULL) = job;
        queue->session->activity.requests_waiting = ++queue->counters.waiting;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    if (place > 0 && !refusal->status)
        console_note("%s: waits behind %s request%s", job->route, format_count(ahead).text,
                     plural(ahead));
}

static bool is_running(const struct queue *queue, const struct job *job) {
    for (uint32_t i = 0; i < queue->scheduler.slot_count; i++)
        if (queue->scheduler.slots[i].job == job) return true;
    return false;
}

void queue_withdraw(struct queue *queue, struct job *job) {
    pthread_mutex_lock(&queue->lock);
    struct job **link = link_to(queue, job);
    if (*link) {
        unlink_job(queue, link);
        queue->counters.cancelled++;
    }
    while (is_running(queue, job)) {
        job->watch.is_cancelled = true;
        pthread_cond_wait(&queue->changed, &queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
}

struct queue_counters queue_state(struct queue *queue, struct refusal *closure) {
    pthread_mutex_lock(&queue->lock);
    struct queue_counters counters = queue->counters;
    counters.running = queue->scheduler.running;
    *closure = queue->closure;
    pthread_mutex_unlock(&queue->lock);
    return counters;
}

struct slot_state queue_slot_state(struct queue *queue, uint32_t slot) {
    pthread_mutex_lock(&queue->lock);
    const struct job *job = queue->scheduler.slots[slot].job;
    struct slot_state state = {.is_processing = job,
                               .prompt_tokens = job ? job->watch.prompt_tokens : 0};
    if (state.prompt_tokens > 0) state.prompt_tokens_read = job->watch.prompt_tokens_read;
    pthread_mutex_unlock(&queue->lock);
    return state;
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

/* These are called with the lock held. Those that use the engine drop it meanwhile. */

static void close_for_fault(struct queue *queue, const char *cause) {
    refuse(&queue->closure, HTTP_UNAVAILABLE, NULL,
           "the engine has failed, and the model is being loaded again. Try again. The cause: %s",
           cause);
    queue->closure.is_passing = true;
    gate_set(&queue->gate, GATE_LOADING); /* before any job's client can ask again */
    fail_waiting(queue);
}

/* A read that fails in a shared pass counts once. */
static void judge_engine(struct queue *queue) {
    const struct generation *faulty = NULL, *unread = NULL;
    for (uint32_t i = 0; i < queue->scheduler.slot_count; i++) {
        const struct slot *slot = &queue->scheduler.slots[i];
        if (!slot->job || !slot->is_done) continue;
        const struct generation *generation = &slot->job->total;
        if (generation->ending < ENDING_CANCELLED) queue->failed_reads = 0;
        if (generation->ending == ENDING_FAULT) faulty = generation;
        if (generation_failed_to_read(generation)) unread = generation;
    }
    if (unread && ++queue->failed_reads == MOST_FAILED_READS) faulty = unread;
    if (faulty) close_for_fault(queue, faulty->error.message);
}

static void retire(struct queue *queue, struct slot *slot) {
    if (!slot->is_done) slot->job->failure = queue->closure;
    struct job *job = scheduler_release(&queue->scheduler, slot);
    count_job(&queue->counters, job);
    job_finish(job);
    pthread_cond_broadcast(&queue->changed);
}

static void take_step(struct queue *queue) {
    struct scheduler *scheduler = &queue->scheduler;
    struct slot *slots = scheduler->slots, *end = slots + scheduler->slot_count;
    pthread_mutex_unlock(&queue->lock);
    scheduler_step(scheduler);
    for (const struct slot *slot = slots; slot < end; slot++)
        if (slot->job && slot->is_done) log_job(slot->job);
    pthread_mutex_lock(&queue->lock);
    judge_engine(queue);
    for (struct slot *slot = slots; slot < end; slot++)
        if (slot->job && (slot->is_done || queue->closure.status)) retire(queue, slot);
}

static void save(struct queue *queue) {
    pthread_mutex_unlock(&queue->lock);
    session_save(queue->session);
    pthread_mutex_lock(&queue->lock);
}

static void go_to_sleep(struct queue *queue) {
    struct session *session = queue->session;
    if (session->activity.is_asleep) return;
    pthread_mutex_unlock(&queue->lock);
    ds4p_error error;
    ds4p_status status = ds4p_engine_sleep(session->engine, &error);
    session->activity.is_asleep = status == DS4P_OK;
    if (status == DS4P_OK)
        console_note("Asleep until the next request, having freed %s",
                     format_size(session->plan.vram_bytes - session->plan.driver_bytes).text);
    else
        console_complain("the server cannot sleep: %s", error.message);
    pthread_mutex_lock(&queue->lock);
    if (status != DS4P_OK && status != DS4P_NO_MEMORY) close_for_fault(queue, error.message);
}

void queue_open(struct queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->closure = (struct refusal){0};
    queue->failed_reads = 0;
    for (uint32_t i = 0; i < queue->scheduler.slot_count; i++)
        queue->scheduler.slots[i].sequence = NULL;
    gate_set(&queue->gate, GATE_OPEN);
    pthread_mutex_unlock(&queue->lock);
}

enum outcome queue_serve(struct queue *queue) {
    double save_at = INFINITY, sleep_at = clock_seconds() + queue->sleep_after_s;
    pthread_mutex_lock(&queue->lock);
    while (queue->scheduler.running > 0 || (!interrupt_signal() && !queue->closure.status)) {
        while (queue->first && !interrupt_signal() &&
               scheduler_admit(&queue->scheduler, queue->first))
            unlink_job(queue, &queue->first);
        if (queue->scheduler.running > 0) {
            take_step(queue);
            save_at = clock_seconds() + idle_after_s;
            sleep_at = clock_seconds() + queue->sleep_after_s;
        } else if (clock_seconds() >= save_at) {
            save(queue);
            save_at = INFINITY;
        } else if (clock_seconds() >= sleep_at) {
            go_to_sleep(queue);
            sleep_at = INFINITY;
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
