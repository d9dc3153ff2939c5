/* Reads the small text files of /proc, /sys and /etc. */
#pragma once

#include <glob.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { FACT_BYTES = 256 };

FILE *fact_open(const char *folder, const char *name);

/* What follows `label` on the first line of a file that starts with it, without quotes. */
bool fact_text(const char *folder, const char *name, const char *label, char text[FACT_BYTES]);

/* Returns how many were read; "max" and "-1", the two spellings of no limit, are not numbers. */
int fact_numbers(const char *folder, const char *name, const char *label, uint64_t *numbers,
                 int count);
uint64_t fact_number(const char *folder, const char *name, const char *label, uint64_t otherwise);

/* Free it with globfree(). */
glob_t fact_find(const char *root, const char *pattern);
