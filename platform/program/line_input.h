/* Lines that the user types and edits at a terminal. */
#pragma once

#include <stdbool.h>

struct line_input;

/* `history_path` is where earlier lines were saved, or NULL. NULL if memory ran out. */
struct line_input *line_input_open(const char *history_path);
void line_input_close(struct line_input *input);

/* UTF-8 with its line end, until the next call. Pasted lines come together, if the terminal
 * `takes_commands`. NULL at the end of the input, or after a signal. */
const char *line_input_read(struct line_input *input, const char *prompt, bool takes_commands);

/* Adds it to the history, and saves that if there is a path. False if saving failed. */
bool line_input_remember(struct line_input *input, const char *line, const char *history_path);
