/* Threads that share the tasks of one operation. */
#pragma once

#include "kernels/device.h"

struct pool;

typedef void pool_task(void *context, uint32_t index);

/* Starts one thread fewer than `settings` names, as the caller takes part. NULL sets errno. */
struct pool *pool_create(const struct device_settings *settings);
void pool_destroy(struct pool *);

/* Runs task(context, i) for each i below `count`, in any order, and returns when all are done.
 * While the pool is busy, other callers run their tasks alone. */
void pool_run(struct pool *, uint32_t count, pool_task *task, void *context);

enum { POOL_MAX_STAGES = 4, SPAN_TASKS = 8 };

/* Tasks that start when those of the stage before are done. A thread keeps to neighbouring tasks
 * for as long as it can, and takes up to SPAN_TASKS at once. */
struct stage {
    uint32_t tasks;
    void (*run)(void *context, uint32_t first, uint32_t count);
    pool_task *prefetch; /* or NULL; may be called for a task while it waits for its stage */
};

/* Like a pool_run() for each stage, but the threads are called together only once. */
void pool_run_stages(struct pool *, const struct stage *stages, uint32_t count, void *context);

/* Offers a function, which may run jobs, to the first worker that is free. Each offer needs its
 * pool_join() before the next. */
void pool_delegate(struct pool *, void (*function)(void *context), void *context);

/* Whether that function has yet to return. */
bool pool_has_delegated(const struct pool *);

/* Helps with that function's jobs until it returns, or calls it if no worker has. */
void pool_join(struct pool *);

/* The tasks needed for `items`, at `each` a task. */
static inline uint32_t tasks_for(uint32_t items, uint32_t each) {
    return (items + each - 1) / each;
}

/* How many of `items` the task that starts at `first` takes. */
static inline uint32_t task_items(uint32_t items, uint32_t first, uint32_t each) {
    return items - first < each ? items - first : each;
}
