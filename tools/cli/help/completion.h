/* Shell completion, answered from the tables of commands and options. The scripts beside this file
 * ask `ds4-pager --complete WORD...`, and offer file names if it has nothing. */
#pragma once

/* Prints what the last word could become, one to a line. `words` follow the program's name, and end
 * with NULL. */
void completion_print(char **words);
