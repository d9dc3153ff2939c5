#include "kernels/cpu/counter.h"

#include "platform/threads.h"

#include <sched.h>
#include <time.h>

double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint32_t counter_read(const struct counter *counter) {
    return atomic_load(&counter->value);
}

void counter_add(struct counter *counter, uint32_t amount) {
    /* sleep_until() takes these steps in the other order, so one of the two sees the other. */
    atomic_fetch_add(&counter->value, amount);
    if (atomic_load(&counter->sleepers)) word_wake_all((const void *)&counter->value);
}

static bool reached(uint32_t value, uint32_t target) {
    return (int32_t)(value - target) >= 0;
}

bool counter_reached(const struct counter *counter, uint32_t target) {
    return reached(counter_read(counter), target);
}

static void sleep_until(struct counter *counter, uint32_t target) {
    atomic_fetch_add(&counter->sleepers, 1);
    for (uint32_t seen; !reached(seen = counter_read(counter), target);)
        word_wait((const void *)&counter->value, seen);
    atomic_fetch_sub(&counter->sleepers, 1);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

void counter_await(struct counter *counter, uint32_t target, struct patience patience) {
    if (counter_reached(counter, target)) return;
    double start = monotonic_seconds();
    while (!counter_reached(counter, target)) {
        double waited = monotonic_seconds() - start;
        if (waited < patience.spin_seconds)
            relax();
        else if (waited < patience.spin_seconds + patience.yield_seconds)
            sched_yield();
        else
            sleep_until(counter, target);
    }
}
