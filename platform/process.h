/* This process, and others. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The program's name, without its folder. */
const char *process_name(void);

/* A path by which the program's file can be opened. */
const char *process_own_path(void);

/* Gives `visit` what tells this build from any other, for the program or library that holds the
 * address. */
void process_identify_code(uintptr_t address,
                           void (*visit)(void *user, const void *bytes, size_t length), void *user);

/* Whether no process of any user has the id. */
bool process_is_gone(uint64_t id);
/* Whether it is ours, and has not ended. */
bool process_is_running(uint64_t id);

/* Another run of this program, which shares its environment and its stderr. */
struct child {
    intptr_t process;
    int output; /* its stdout, a pipe that holds a few KiB; read it once the child has ended */
    int status;
    const char *death; /* NULL, or how it died without giving a status */
};

/* `words` end in NULL, and start with the program's name. Gives 0 or an errno. */
int child_start(struct child *child, const char *const *words);
/* Does not wait. Once it is true, ask no more. */
bool child_has_ended(struct child *child);
/* For one that has not ended. It is not waited for. */
void child_kill(struct child *child);
void child_close(struct child *child);
