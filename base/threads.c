#include "base/threads.h"

#include "base/clock.h"
#include "base/error.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { JITTER_ONE_IN = 4, JITTER_MAX_MICROSECONDS = 400 };

ds4p_status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                         void *argument, ds4p_error *error) {
    int code = thread_create_named(&thread->id, name, run, argument);
    if (code)
        return fail(error, DS4P_NO_MEMORY,
                    "cannot start a thread (%s). Raise the limit on processes.", strerror(code));
    thread->running = true;
    return DS4P_OK;
}

void thread_join(struct thread *thread) {
    if (thread->running) pthread_join(thread->id, NULL);
    thread->running = false;
}

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    struct timespec deadline = clock_deadline(seconds);
    condition_wait_until(condition, lock, &deadline);
}

bool condition_sleep(pthread_cond_t *condition, pthread_mutex_t *lock, const bool *stopping,
                     double seconds) {
    struct timespec deadline = clock_deadline(seconds);
    while (!*stopping && condition_wait_until(condition, lock, &deadline) == 0) continue;
    return !*stopping;
}

void jitter_init(struct jitter *jitter) {
    const char *seed = getenv("DS4P_JITTER");
    jitter->enabled = seed && *seed;
    atomic_init(&jitter->state, jitter->enabled ? strtoull(seed, NULL, 0) : 0);
}

uint32_t jitter_microseconds(struct jitter *jitter) {
    if (!jitter->enabled) return 0;
    /* SplitMix64. Relaxed, so that it hides no race from a sanitizer. */
    uint64_t bits =
        atomic_fetch_add_explicit(&jitter->state, 0x9e3779b97f4a7c15, memory_order_relaxed);
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
    return bits % JITTER_ONE_IN ? 0 : (uint32_t)(bits >> 32) % JITTER_MAX_MICROSECONDS;
}
