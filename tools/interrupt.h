/* Ctrl-C, SIGTERM and SIGHUP ask the program to stop at its next convenience. Asking again, a
 * second or more later, ends it at once. */
#pragma once

/* From now on blocking calls may fail with EINTR, and writes to a closed pipe with EPIPE. */
void interrupt_catch(void);

/* The signal that asked, or zero. */
int interrupt_signal(void);
