/* The standard streams, and the terminal behind them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Before anything is read or written. The streams then pass bytes as they are, and a terminal
 * takes UTF-8 and escape sequences. */
void terminal_prepare(void);

struct terminal_size {
    int columns, rows; /* zero if unknown */
};

/* False if the descriptor is no terminal. */
bool terminal_measure(int descriptor, struct terminal_size *size);

/* Whether it is a terminal that is known to show colours and move its cursor. */
bool terminal_is_capable(int descriptor);

/* Flushes stdout, and gives 0 or an errno. What could not be written is dropped. */
int standard_output_flush(void);

/* Writes the start of the bytes to stderr, if it takes any within that time. Gives how many. One
 * thread at a time. */
size_t standard_error_offer(const char *bytes, size_t length, int milliseconds);
