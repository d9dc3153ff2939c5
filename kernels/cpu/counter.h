/* A number that threads wait on. What a thread wrote before adding to it is visible to a thread
 * that has seen the sum. It starts as zero bytes, wraps around, and must outlive counter_add(). */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct counter {
    _Atomic uint32_t value;
    _Atomic uint32_t sleepers;
};

/* How long a waiter stays awake, since waking a sleeper takes tens of microseconds. */
struct patience {
    double spin_seconds;  /* holding its core */
    double yield_seconds; /* then offering the core to any other thread */
};

uint32_t counter_read(const struct counter *);
void counter_add(struct counter *, uint32_t amount);

/* A `target` must be less than 2^31 away. */
bool counter_reached(const struct counter *, uint32_t target);
void counter_await(struct counter *, uint32_t target, struct patience);

double monotonic_seconds(void);
