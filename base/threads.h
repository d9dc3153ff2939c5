/* What our threads have in common. */
#pragma once

#include "ds4pager/pager.h"
#include "platform/threads.h"

struct thread {
    pthread_t id;
    bool running;
};

/* The thread takes none of the program's signals. `name` has at most 15 characters. */
ds4p_status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                         void *argument, ds4p_error *error);

/* Does nothing to a thread that is zeroed, or joined already. */
void thread_join(struct thread *thread);

/* Waits on a condition from condition_init() until it is signalled, or for so long. */
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);

/* Waits so long on such a condition, unless `stopping`, which the lock guards, is set. False if it
 * is. */
bool condition_sleep(pthread_cond_t *condition, pthread_mutex_t *lock, const bool *stopping,
                     double seconds);

/* Random delays that shake out races, if $DS4P_JITTER gives a seed. Any thread may draw. */
struct jitter {
    bool enabled;
    _Atomic uint64_t state;
};

void jitter_init(struct jitter *jitter);

/* Most often 0. */
uint32_t jitter_microseconds(struct jitter *jitter);
