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

/* The tasks needed for `items`, at `each` a task. */
static inline uint32_t tasks_for(uint32_t items, uint32_t each) {
    return (items + each - 1) / each;
}

/* How many of `items` the task that starts at `first` takes. */
static inline uint32_t task_items(uint32_t items, uint32_t first, uint32_t each) {
    return items - first < each ? items - first : each;
}
