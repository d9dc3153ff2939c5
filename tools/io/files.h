/* Reading the user's files, and writing ours without harming theirs. */
#pragma once

#include "tools/io/outcome.h"

#include <limits.h>

/* Fails with a message if the path is too long. */
__attribute__((format(printf, 2, 3))) enum outcome path_format(char path[PATH_MAX],
                                                               const char *format, ...);

/* Cuts it short, to its folder: "" if it names none. */
char *path_drop_last_part(char *path);

/* An environment variable, or NULL if it is unset or empty. */
const char *environment(const char *name);

/* `$variable/name`, or else `~/fallback/name`. False if there is no home either. */
bool path_in_home(char path[PATH_MAX], const char *variable, const char *fallback,
                  const char *name);

/* All of a file, or of stdin for "-", with a NUL after it. The caller frees `text`. */
enum outcome file_read(const char *path, char **text, size_t *length);

/* The next four return 0 or an errno, and print nothing. */

/* Gives up with EINTR once the program is asked to stop. */
int file_write_all(int fd, const void *bytes, size_t length);
/* Creates the folders that lead to `path`. */
int file_make_parents(const char *path);
/* Readers see the old contents or the new, never a mixture. A pipe or a device is written to.
 * Temporary files that a killed process left beside it are removed. */
int file_replace(const char *path, const char *text);
/* The same, for a file that only its owner may read. */
int file_replace_privately(const char *path, const char *text);

/* Whether `entry` is NAME.PID.tmp, and that process is gone. */
bool file_is_abandoned(const char *entry, const char *name);

/* Whether two paths name one file, which need not exist yet. "-" is stdin; NULL is no file. */
bool file_is_same(const char *a, const char *b);

/* Checks, without touching it, that the file which `option` names can be written, and is neither a
 * model nor the file `input`. A NULL `path` passes. */
enum outcome file_check_output(const char *option, const char *path, const char *input);

/* Whether it is the name of a file that a checkpoint is read from, other than its weights. */
bool names_checkpoint_settings(const char *name);
