#include "platform/program/signals.h"

#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/time.h>

enum { REMINDER_MICROSECONDS = 100000 };

void signals_catch(void (*on_signal)(int number)) {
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

static void on_reminder(int number) {
    (void)number;
}

void signals_start_reminding(void) {
    struct timeval period = {.tv_usec = REMINDER_MICROSECONDS};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_reminder}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_interval = period, .it_value = period}, NULL);
}

void signals_stop_reminding(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}
