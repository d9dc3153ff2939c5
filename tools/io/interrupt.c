#include "tools/io/interrupt.h"

#include "base/clock.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unistd.h>

enum { REMINDER_MICROSECONDS = 100000 };

static atomic_int first_signal;
static _Atomic double first_signal_time;
static atomic_bool is_reminding;

static void on_reminder(int number) {
    (void)number;
}

/* A signal that comes between a look at the flag and a blocking call interrupts nothing, and some
 * of those calls are inside libedit and stdio. So a timer interrupts until the flag is seen. */
static void start_reminding(void) {
    struct timeval period = {.tv_usec = REMINDER_MICROSECONDS};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_reminder}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = period, .it_value = period}, NULL);
    is_reminding = true;
}

static void stop_reminding(void) {
    if (atomic_exchange(&is_reminding, false)) setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void on_signal(int number) {
    /* timeout(1) and some shells deliver one request twice. */
    double now = clock_seconds();
    if (first_signal && now - first_signal_time >= 1) _exit(128 + number);
    if (first_signal) return;
    first_signal_time = now;
    start_reminding(); /* first, so that whoever sees the flag finds the timer to stop */
    first_signal = number;
}

void interrupt_catch(void) {
    /* GCC 12's ThreadSanitizer makes a thread's table of pending signals during its first blocking
     * call, and loses a signal that comes meanwhile. Let that call be this one. */
    poll(NULL, 0, 0);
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
    int number = first_signal;
    if (number) stop_reminding();
    return number;
}

bool interrupt_forgive(void) {
    return interrupt_signal() == SIGINT &&
           atomic_compare_exchange_strong(&first_signal, &(int){SIGINT}, 0);
}
