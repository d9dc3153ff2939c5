#include "base/threads.h"

#include "base/clock.h"
#include "base/error.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { JITTER_ONE_IN = 4, JITTER_MAX_MICROSECONDS = 400 };

ds4p_status thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                         void *argument, ds4p_error *error) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread->id, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code)
        return fail(error, DS4P_NO_MEMORY,
                    "cannot start a thread (%s). Raise the limit on processes.", strerror(code));
    thread->running = true;
    pthread_setname_np(thread->id, name);
    return DS4P_OK;
}

void thread_join(struct thread *thread) {
    if (thread->running) pthread_join(thread->id, NULL);
    thread->running = false;
}

void condition_init(pthread_cond_t *condition) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    struct timespec deadline = clock_deadline(seconds);
    pthread_cond_timedwait(condition, lock, &deadline);
}

bool condition_sleep(pthread_cond_t *condition, pthread_mutex_t *lock, const bool *stopping,
                     double seconds) {
    struct timespec deadline = clock_deadline(seconds);
    while (!*stopping && pthread_cond_timedwait(condition, lock, &deadline) == 0) continue;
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
