/* Requests to stop: Ctrl-C, and the like. */
#pragma once

/* `on_signal` gets a signal's number, and must be safe to call from a handler. From now on blocking
 * calls may fail with EINTR, and writes to a closed pipe with EPIPE. */
void signals_catch(void (*on_signal)(int number));

/* A signal that comes between a look at a flag and a blocking call interrupts nothing. So from the
 * first of these until the second, such calls keep failing with EINTR. A handler may call them. */
void signals_start_reminding(void);
void signals_stop_reminding(void);
