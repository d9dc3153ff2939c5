/* Everything that the program says on stderr. Any thread may call these. Text that came from a
 * file, a server or the user is safe to pass. */
#pragma once

#include <stdbool.h>

/* From now on, lines are dropped while nothing reads them. Call it before any thread is started. */
void console_never_wait(void);

/* A line of its own; the newline is added. */
__attribute__((format(printf, 1, 2))) void console_note(const char *format, ...);
/* The same, after the program's name: an error or a warning. */
__attribute__((format(printf, 1, 2))) void console_complain(const char *format, ...);

/* The terminal's width, or zero if stderr is not a terminal that can redraw a line. */
int console_columns(void);
/* Replaces the status line, which the next note erases, as NULL does. Needs console_columns(). */
void console_status(const char *line);

/* Tells whether stdout has left the terminal's cursor in the middle of a line. */
void console_set_mid_line(bool mid_line);
