#include "tools/interrupt.h"

#include "tools/units.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int first_signal;
static _Atomic double first_signal_time;

static void on_signal(int number) {
    /* timeout(1) and some shells deliver one request twice. */
    double now = seconds_now();
    if (first_signal && now - first_signal_time >= 1) _exit(128 + number);
    if (first_signal) return;
    first_signal_time = now;
    first_signal = number;
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction on_hangup;
    sigaction(SIGHUP, NULL, &on_hangup);
    if (on_hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL); /* respect nohup */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, as on a full disk */
}

int interrupt_signal(void) {
    return first_signal;
}

bool interrupt_forgive(void) {
    return atomic_compare_exchange_strong(&first_signal, &(int){SIGINT}, 0);
}
