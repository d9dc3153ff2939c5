/* Invariants:
 *  (1) Only the holder of `busy` posts a job, and only once the last one has finished.
 *  (2) A thread owns a task if it took `unclaimed` down from a positive value. Only then may it
 *      read the job, which cannot finish until that thread adds to `finished`.
 *  (3) A job waits for tasks, never for threads, so a worker that is asleep or descheduled between
 *      tasks delays nobody. */
#include "kernels/cpu/pool.h"

#include "kernels/cpu/counter.h"

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum { CACHE_LINE = 64 };

/* Workers stay awake across the gap between two layers. The caller never yields: on a crowded
 * machine that would cost it a whole time slice. */
static const struct patience WORKER_PATIENCE = {.spin_seconds = 5e-6, .yield_seconds = 1e-3};
static const struct patience CALLER_PATIENCE = {.spin_seconds = 50e-6};

struct job {
    pool_task *task;
    void *context;
    uint32_t count;
};

struct pool {
    alignas(CACHE_LINE) struct counter posted; /* jobs */
    struct job job;
    atomic_bool stopping;
    alignas(CACHE_LINE) _Atomic int64_t unclaimed;
    alignas(CACHE_LINE) struct counter finished; /* tasks, of all jobs */
    alignas(CACHE_LINE) atomic_bool busy;
    struct device_settings settings;
    _Atomic uint32_t numbered;
    uint32_t worker_count;
    pthread_t *workers;
};

static void take_part(struct pool *pool) {
    uint32_t done = 0;
    for (int64_t left; (left = atomic_fetch_sub(&pool->unclaimed, 1)) > 0; done++)
        pool->job.task(pool->job.context, pool->job.count - (uint32_t)left);
    if (done) counter_add(&pool->finished, done);
}

static void *work(void *argument) {
    struct pool *pool = argument;
    uint32_t number = atomic_fetch_add(&pool->numbered, 1) + 1;
    if (pool->settings.on_thread_start) pool->settings.on_thread_start(pool->settings.user, number);
    for (;;) {
        uint32_t seen = counter_read(&pool->posted);
        if (atomic_load(&pool->stopping)) return NULL;
        take_part(pool);
        counter_await(&pool->posted, seen + 1, WORKER_PATIENCE);
    }
}

void pool_run(struct pool *pool, uint32_t count, pool_task *task, void *context) {
    if (count < 2 || !pool->worker_count || atomic_exchange(&pool->busy, true)) {
        for (uint32_t i = 0; i < count; i++) task(context, i);
        return;
    }
    uint32_t target = counter_read(&pool->finished) + count;
    pool->job = (struct job){task, context, count};
    atomic_store(&pool->unclaimed, count);
    counter_add(&pool->posted, 1);
    take_part(pool);
    counter_await(&pool->finished, target, CALLER_PATIENCE);
    atomic_store(&pool->busy, false);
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
    struct pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    if (!pool) return NULL;
    *pool = (struct pool){.settings = *settings};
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
    free(pool);
}
