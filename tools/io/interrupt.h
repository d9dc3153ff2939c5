/* Ctrl-C, SIGTERM and SIGHUP ask the program to stop at its next convenience. Asking again, a
 * second or more later, ends it at once. */
#pragma once

#include <stdbool.h>

/* From now on blocking calls may fail with EINTR, and writes to a closed pipe with EPIPE. */
void interrupt_catch(void);

/* The signal that asked, or zero. Until this has told of a signal, blocking calls keep failing with
 * EINTR, even those that begin after it came. */
int interrupt_signal(void);

/* Takes back a Ctrl-C that has been acted on. Tells whether there was one. */
bool interrupt_forgive(void);

/* False if a signal cut it short. */
bool interrupt_sleep(double seconds);
