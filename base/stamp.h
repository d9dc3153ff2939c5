/* Notices a file that changes under us, so that two models' bytes never meet in one answer.
 *
 * A file that is renamed or deleted stays readable through its descriptor, and has not changed. */
#pragma once

#include "ds4pager/pager.h"

#include <sys/stat.h>

/* Fails if the file was written to between the two. A write is dated before its bytes can be seen,
 * so a check after a read vouches for that read. */
ds4p_status stamp_compare(const struct stat *opened, const struct stat *now, const char *path,
                          ds4p_error *error);

/* The same, up to now. */
ds4p_status stamp_check_unwritten(const struct stat *opened, int descriptor, const char *path,
                                  ds4p_error *error);

/* Fails if `path` no longer names the file as it was. */
ds4p_status stamp_check_unreplaced(const struct stat *opened, const char *path, ds4p_error *error);

static inline double stamp_written_at(const struct stat *status) {
    return (double)status->st_mtim.tv_sec + (double)status->st_mtim.tv_nsec * 1e-9;
}
