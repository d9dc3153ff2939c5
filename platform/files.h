/* What POSIX's calls do not say of files. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Opens a model's file to read it, without waiting if it proves to be a pipe. -1 sets errno. */
int file_open_promptly(const char *path);

/* The same file for unbuffered reads, whatever has become of its name. -1 sets errno. */
int file_reopen_direct(int descriptor);

/* Whether its file system keeps it in RAM. */
bool file_is_in_memory(int descriptor);

/* Whether reading this byte would go to the disk. Where that cannot be known, it is assumed. */
bool file_is_uncached_at(int descriptor, uint64_t offset);

/* Whether it is this user's. */
bool file_is_ours(int descriptor);

/* Sets the time at which a file or a folder was last written to now. False sets errno. */
bool file_touch(const char *path);

/* Marks a file or a folder as in use, until the descriptor is closed or the process dies. It
 * hinders no other access. False sets errno, to EWOULDBLOCK if it is claimed already. */
bool file_claim(int descriptor);
bool file_is_claimed(int descriptor);

/* The same, in the way of Python's filelock, for an empty file that is shared with its users. */
bool file_take_lock(int descriptor);
