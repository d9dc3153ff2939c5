/* What POSIX threads leave to the system. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

/* As pthread_create(). The thread takes none of the program's signals. */
int thread_create_named(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* A condition for condition_wait_until(). */
void condition_init(pthread_cond_t *condition);

/* As pthread_cond_timedwait(), with a deadline on CLOCK_MONOTONIC. */
int condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                         const struct timespec *deadline);

/* Sleeps while the word holds `seen`, and may wake for no reason. */
void word_wait(const volatile void *word, uint32_t seen);
void word_wake_all(const volatile void *word);
