/* Each thread has a share of each stage's tasks. It works through that from the front, so that it
 * reads memory in order, and then takes from the back of the others'.
 *
 * Invariants:
 *  (1) Only the holder of `busy` posts a job, and only once the last one has finished.
 *  (2) A thread owns the tasks that it took out of a share. Only then may it read the job, which
 *      cannot finish until that thread adds to `finished`.
 *  (3) A task runs once `finished` counts all earlier stages. The caller goes through every share
 *      of every stage in order, so no task waits for one that nobody will take.
 *  (4) A job waits for tasks, never for threads, so a worker that is asleep or descheduled between
 *      tasks delays nobody.
 *  (5) Whoever replaces OFFERED in `delegate` calls the delegated function. A caller has share 0,
 * so the thread that joins takes the share of the worker that it finds there. */
#include "kernels/cpu/pool.h"

#include "kernels/cpu/counter.h"
#include "platform/memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum {
    APART = 128,    /* bytes: processors fetch cache lines in pairs */
    SHARE_PARTS = 4 /* a thread takes one of what is left, so that all end together */
};

/* Workers stay awake across the gap between two layers. A thread that others will wait for never
 * yields: on a crowded machine that would cost it a whole time slice. */
static const struct patience IDLE_PATIENCE = {.spin_seconds = 5e-6, .yield_seconds = 1e-3};
static const struct patience BUSY_PATIENCE = {.spin_seconds = 50e-6};

enum { NOBODY = 0, OFFERED = -1 };

struct span {
    alignas(8) uint32_t first;
    uint32_t count;
};

struct share {
    alignas(APART) _Atomic struct span left;
};

struct job {
    void *context;
    struct stage stages[POOL_MAX_STAGES];
    uint32_t starts[POOL_MAX_STAGES]; /* what `finished` is when each may start */
};

struct pool {
    alignas(APART) struct counter posted; /* jobs, and the starts and ends of delegated work */
    _Atomic uint32_t stage_count;
    atomic_bool stopping, joined;
    _Atomic int32_t delegate; /* a worker's number, NOBODY or OFFERED */
    void (*delegated)(void *context);
    void *delegated_context;
    alignas(APART) struct job job;
    alignas(APART) struct counter finished; /* tasks, of all jobs */
    alignas(APART) atomic_bool busy;
    alignas(APART) struct device_settings settings;
    _Atomic uint32_t numbered;
    uint32_t worker_count;
    pthread_t *workers;
    struct share shares[]; /* [POOL_MAX_STAGES][threads] */
};

static struct share *share_of(struct pool *pool, uint32_t stage, uint32_t thread) {
    return &pool->shares[stage * pool->settings.threads + thread];
}

static bool take(struct share *share, bool from_front, struct span *taken) {
    struct span left = atomic_load(&share->left), rest;
    do {
        if (!left.count) return false;
        uint32_t count = tasks_for(left.count, SHARE_PARTS);
        if (count > SPAN_TASKS) count = SPAN_TASKS;
        rest = (struct span){from_front ? left.first + count : left.first, left.count - count};
        *taken = (struct span){from_front ? left.first : left.first + rest.count, count};
    } while (!atomic_compare_exchange_weak(&share->left, &left, rest));
    return true;
}

static void await_stage(struct pool *pool, uint32_t stage, struct span owned) {
    const struct job *job = &pool->job;
    pool_task *prefetch = job->stages[stage].prefetch;
    for (uint32_t i = 0; prefetch && i < owned.count; i++) {
        if (counter_reached(&pool->finished, job->starts[stage])) return;
        prefetch(job->context, owned.first + i);
    }
    counter_await(&pool->finished, job->starts[stage], BUSY_PATIENCE);
}

static void work_on_stage(struct pool *pool, uint32_t stage, uint32_t thread) {
    uint32_t threads = pool->settings.threads, done = 0;
    for (uint32_t i = 0; i < threads; i++) {
        struct share *share =
            share_of(pool, stage, thread + i - (thread + i < threads ? 0 : threads));
        for (struct span span; take(share, i == 0, &span); done += span.count) {
            if (stage > 0 && !done) await_stage(pool, stage, span);
            pool->job.stages[stage].run(pool->job.context, span.first, span.count);
        }
    }
    if (done) counter_add(&pool->finished, done);
}

static void take_part(struct pool *pool, uint32_t thread) {
    uint32_t stages = atomic_load(&pool->stage_count);
    for (uint32_t stage = 0; stage < stages; stage++) work_on_stage(pool, stage, thread);
}

static bool accept_offer(struct pool *pool, uint32_t thread) {
    int32_t state = atomic_load(&pool->delegate);
    if (state != OFFERED ||
        !atomic_compare_exchange_strong(&pool->delegate, &state, (int32_t)thread))
        return false;
    pool->delegated(pool->delegated_context);
    return true;
}

static void *work(void *argument) {
    struct pool *pool = argument;
    uint32_t number = atomic_fetch_add(&pool->numbered, 1) + 1;
    if (pool->settings.on_thread_start) pool->settings.on_thread_start(pool->settings.user, number);
    for (;;) {
        uint32_t seen = counter_read(&pool->posted);
        if (atomic_load(&pool->stopping)) return NULL;
        if (accept_offer(pool, number)) {
            atomic_store(&pool->delegate, NOBODY);
            counter_add(&pool->posted, 1);
        }
        take_part(pool, number);
        counter_await(&pool->posted, seen + 1, IDLE_PATIENCE);
    }
}

/* The first shares are the larger, so a lone task is the caller's. `absent` gets none, unless it is
 * NOBODY. */
static void deal_out(struct pool *pool, uint32_t stage, uint32_t tasks, uint32_t absent) {
    uint32_t present = pool->settings.threads - (absent != NOBODY), first = 0;
    for (uint32_t i = 0; first < tasks; i++) {
        struct span span = {first, tasks / present + (i < tasks % present)};
        struct share *share = share_of(pool, stage, absent != NOBODY && i >= absent ? i + 1 : i);
        atomic_store_explicit(&share->left, span, memory_order_release);
        first += span.count;
    }
}

static void run_alone(const struct stage *stage, void *context) {
    for (uint32_t first = 0; first < stage->tasks; first += SPAN_TASKS)
        stage->run(context, first, task_items(stage->tasks, first, SPAN_TASKS));
}

void pool_run_stages(struct pool *pool, const struct stage *stages, uint32_t count, void *context) {
    bool spreads = false;
    for (uint32_t s = 0; s < count; s++) spreads |= stages[s].tasks > 1;
    if (!spreads || !pool->worker_count || atomic_exchange(&pool->busy, true)) {
        for (uint32_t s = 0; s < count; s++) run_alone(&stages[s], context);
        return;
    }
    uint32_t target = counter_read(&pool->finished);
    pool->job.context = context;
    for (uint32_t s = 0; s < count; target += stages[s++].tasks) {
        pool->job.stages[s] = stages[s];
        pool->job.starts[s] = target;
    }
    int32_t delegate = atomic_load(&pool->delegate);
    uint32_t absent = delegate > 0 && !atomic_load(&pool->joined) ? (uint32_t)delegate : NOBODY;
    for (uint32_t s = 0; s < count; s++) deal_out(pool, s, stages[s].tasks, absent);
    atomic_store_explicit(&pool->stage_count, count, memory_order_relaxed);
    counter_add(&pool->posted, 1);
    take_part(pool, 0);
    counter_await(&pool->finished, target, BUSY_PATIENCE);
    atomic_store_explicit(&pool->busy, false, memory_order_release);
}

struct single_tasks {
    pool_task *task;
    void *context;
};

static void run_each(void *context, uint32_t first, uint32_t count) {
    const struct single_tasks *tasks = context;
    for (uint32_t i = 0; i < count; i++) tasks->task(tasks->context, first + i);
}

void pool_run(struct pool *pool, uint32_t count, pool_task *task, void *context) {
    pool_run_stages(pool, &(struct stage){count, run_each, NULL}, 1,
                    &(struct single_tasks){task, context});
}

void pool_delegate(struct pool *pool, void (*function)(void *context), void *context) {
    pool->delegated = function;
    pool->delegated_context = context;
    atomic_store_explicit(&pool->joined, false, memory_order_relaxed);
    atomic_store(&pool->delegate, OFFERED);
    counter_add(&pool->posted, 1);
}

bool pool_has_delegated(const struct pool *pool) {
    return atomic_load(&pool->delegate) != NOBODY;
}

void pool_join(struct pool *pool) {
    if (accept_offer(pool, NOBODY)) return;
    atomic_store(&pool->joined, true);
    for (;;) {
        uint32_t seen = counter_read(&pool->posted);
        int32_t delegate = atomic_load(&pool->delegate);
        if (delegate == NOBODY) return;
        take_part(pool, (uint32_t)delegate);
        counter_await(&pool->posted, seen + 1, BUSY_PATIENCE);
    }
}

static int start_workers(struct pool *pool) {
    if (pool->settings.threads < 2) return 0;
    pool->workers = calloc(pool->settings.threads - 1, sizeof *pool->workers);
    if (!pool->workers) return ENOMEM;
    for (; pool->worker_count < pool->settings.threads - 1; pool->worker_count++) {
        int error = pthread_create(&pool->workers[pool->worker_count], NULL, work, pool);
        if (error) return error;
    }
    return 0;
}

struct pool *pool_create(const struct device_settings *settings) {
    size_t shares = (size_t)POOL_MAX_STAGES * settings->threads;
    struct pool *pool = aligned_allocate(APART, sizeof *pool + shares * sizeof *pool->shares);
    if (!pool) return NULL;
    *pool = (struct pool){.settings = *settings};
    for (size_t i = 0; i < shares; i++) atomic_init(&pool->shares[i].left, (struct span){0});
    int error = start_workers(pool);
    if (!error) return pool;
    pool_destroy(pool);
    errno = error;
    return NULL;
}

void pool_destroy(struct pool *pool) {
    atomic_store(&pool->stopping, true);
    counter_add(&pool->posted, 1);
    for (uint32_t i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i], NULL);
    free(pool->workers);
    aligned_free(pool);
}
