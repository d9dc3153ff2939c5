#include "tools/io/interrupt.h"

#include "base/clock.h"

#include "platform/program/signals.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Not every system ends a sleep for a signal. */
static const double longest_sleep_s = 0.1;

static atomic_int first_signal;
static _Atomic double first_signal_time;
static atomic_bool is_reminding;

static void on_signal(int number) {
    /* timeout(1) and some shells deliver one request twice. */
    double now = clock_seconds();
    if (first_signal && now - first_signal_time >= 1) _exit(128 + number);
    if (first_signal) return;
    first_signal_time = now;
    signals_start_reminding(); /* first, so that whoever sees the flag finds the timer to stop */
    is_reminding = true;
    first_signal = number;
}

void interrupt_catch(void) {
    signals_catch(on_signal);
}

int interrupt_signal(void) {
    int number = first_signal;
    if (number && atomic_exchange(&is_reminding, false)) signals_stop_reminding();
    return number;
}

bool interrupt_forgive(void) {
    return interrupt_signal() == SIGINT &&
           atomic_compare_exchange_strong(&first_signal, &(int){SIGINT}, 0);
}

bool interrupt_sleep(double seconds) {
    for (double end = clock_seconds() + seconds; !interrupt_signal();) {
        double left = end - clock_seconds();
        if (left <= 0) return true;
        usleep((useconds_t)ceil(1e6 * fmin(left, longest_sleep_s)));
    }
    return false;
}
