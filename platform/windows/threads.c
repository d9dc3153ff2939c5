#include "platform/threads.h"

#include <errno.h>
#include <windows.h>

enum { NANOSECONDS = 1000000000 };

/* Winpthreads can give a name only to a debugger, by raising an exception. */
int thread_create_named(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
    (void)name;
    return pthread_create(thread, NULL, run, argument);
}

void condition_init(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

/* Its conditions know only the calendar's clock, or a duration. */
int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                         const struct timespec *deadline) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t left = (deadline->tv_sec - now.tv_sec) * NANOSECONDS + deadline->tv_nsec - now.tv_nsec;
    if (left <= 0) return ETIMEDOUT;
    struct timespec duration = {left / NANOSECONDS, (long)(left % NANOSECONDS)};
    return pthread_cond_timedwait_relative_np(condition, lock, &duration);
}

void word_wait(const volatile void *word, uint32_t seen) {
    WaitOnAddress((volatile void *)word, &seen, sizeof seen, INFINITE);
}

void word_wake_all(const volatile void *word) {
    WakeByAddressAll((void *)word);
}
