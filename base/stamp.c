#include "base/stamp.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>

ds4p_status stamp_compare(const struct stat *opened, const struct stat *now, const char *path,
                          ds4p_error *error) {
    if (now->st_size == opened->st_size && now->st_mtim.tv_sec == opened->st_mtim.tv_sec &&
        now->st_mtim.tv_nsec == opened->st_mtim.tv_nsec)
        return DS4P_OK;
    return fail(error, DS4P_BAD_FILE,
                "%s has been written to since it was opened. Let whatever is writing it finish, "
                "and load the model again.",
                path);
}

ds4p_status stamp_check_unwritten(const struct stat *opened, int descriptor, const char *path,
                                  ds4p_error *error) {
    struct stat now;
    if (fstat(descriptor, &now) != 0)
        return fail(error, DS4P_IO, "cannot examine %s: %s. Check the disk.", path,
                    strerror(errno));
    return stamp_compare(opened, &now, path, error);
}

ds4p_status stamp_check_unreplaced(const struct stat *opened, const char *path, ds4p_error *error) {
    struct stat now;
    if (stat(path, &now) != 0 || now.st_dev != opened->st_dev || now.st_ino != opened->st_ino)
        return fail(error, DS4P_BAD_FILE,
                    "%s has been replaced since it was opened. Load the model again.", path);
    return stamp_compare(opened, &now, path, error);
}
