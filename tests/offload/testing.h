/* cmocka, and the few helpers that every test here uses. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "ds4pager/pager.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* `call` reports into a variable named `error`. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != DS4P_OK) fail_msg("%s", error.message);                                      \
    } while (0)

void assert_mentions(const char *text, const char *words);

uint32_t random_below(uint64_t *state, uint32_t bound);

/* `count` distinct numbers below `bound`. */
void random_ids(uint64_t *state, uint32_t *ids, uint32_t count, uint32_t bound);

/* A new, empty folder, for remove_folder() to remove and free. */
char *make_folder(void);
void remove_folder(char *folder);

FILE *create_file(const char *path);

/* Writes a file there, and gives its path, for the caller to free. */
char *write_text(const char *folder, const char *name, const char *text);
