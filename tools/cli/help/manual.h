/* The manual page, written from the tables of commands and options. */
#pragma once

/* Prints it as roff. */
void manual_print(void);
