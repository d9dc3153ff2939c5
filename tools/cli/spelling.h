/* Finds which of several names a mistyped word was meant to be. */
#pragma once

#include <stddef.h>

/* Set `word` and zero the rest. */
struct spelling {
    const char *word;
    const char *best; /* NULL while no name is close */
    size_t distance;
};

void spelling_consider(struct spelling *spelling, const char *name);

/* Which of `words`, such as "auto|on|off", is `word`; or -1. */
int word_index(const char *word, const char *words);
