/* Between the C library's conventions and those of Windows. */
#pragma once

#include <stdbool.h>
#include <windows.h>

struct wide_path {
    wchar_t text[PATH_MAX];
};

int errno_from(DWORD code);
/* Sets errno from the last error, and gives -1. */
int fail_with_last_error(void);

/* Makes a path absolute, in the form that has no limit of 260 characters. False sets errno. */
bool widen_path(const char *path, struct wide_path *wide);
/* The reverse, with forward slashes. */
bool narrow_path(const wchar_t *wide, char path[PATH_MAX]);

HANDLE handle_of(int descriptor);

/* NULL if the mode gives rights to others: the file then inherits its folder's. */
SECURITY_ATTRIBUTES *security_for(int mode);
