#pragma once

enum { FNM_NOMATCH = 1, FNM_PATHNAME = 1, FNM_CASEFOLD = 16 };

/* Knows *, ?, backslashes and [sets], but no [:classes:]. */
int fnmatch(const char *pattern, const char *text, int flags);
