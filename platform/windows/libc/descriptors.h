/* What the C library's table of descriptors has no room for. */
#pragma once

#include "platform/windows/libc/win32.h"

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

struct open_file {
    bool is_direct;
    char *folder; /* its path, if it was opened with O_DIRECTORY */
    HANDLE claim; /* from file_claim() */

    SRWLOCK lock; /* for the rest */
    struct spare_handle {
        HANDLE handle;
        struct spare_handle *next;
    } *spares; /* those of pread() that no thread is using */
    unsigned reads_ahead;
    bool was_read_ahead, is_closing;
    CONDITION_VARIABLE read_ahead_ended;
};

/* NULL, with EBADF, if there can be no such descriptor. */
struct open_file *open_file_of(int descriptor);

/* The path of `name` in an open folder. False sets errno. */
bool path_at(int folder, const char *name, char path[PATH_MAX]);

/* For close(): waits for reads ahead, and closes the spare handles. */
void end_reads(struct open_file *file);
