#include "platform/files.h"

#include "platform/windows/libc/descriptors.h"

#include <errno.h>

int file_open_promptly(const char *path) {
    return open(path, O_RDONLY);
}

/* pread() opens its own handles, and this tells it how. */
int file_reopen_direct(int descriptor) {
    int copy = dup(descriptor);
    struct open_file *file = open_file_of(copy);
    if (file) *file = (struct open_file){.is_direct = true};
    return copy;
}

bool file_is_in_memory(int descriptor) {
    struct wide_path path, volume;
    DWORD length = GetFinalPathNameByHandleW(handle_of(descriptor), path.text, PATH_MAX, 0);
    return length > 0 && length < PATH_MAX &&
           GetVolumePathNameW(path.text, volume.text, PATH_MAX) &&
           GetDriveTypeW(volume.text) == DRIVE_RAMDISK;
}

/* Windows does not say, so only what we have read ahead is taken for cached. */
bool file_is_uncached_at(int descriptor, uint64_t offset) {
    (void)offset;
    struct open_file *file = open_file_of(descriptor);
    if (!file) return true;
    AcquireSRWLockShared(&file->lock);
    bool was_read_ahead = file->was_read_ahead;
    ReleaseSRWLockShared(&file->lock);
    return !was_read_ahead;
}

/* Owners say little here, so it is whoever may change its rights. */
bool file_is_ours(int descriptor) {
    HANDLE handle = ReOpenFile(handle_of(descriptor), WRITE_DAC, SHARE_ALL, 0);
    return handle != INVALID_HANDLE_VALUE && CloseHandle(handle);
}

bool file_touch(const char *path) {
    struct wide_path wide;
    if (!widen_path(path, &wide)) return false;
    HANDLE handle = CreateFileW(wide.text, FILE_WRITE_ATTRIBUTES, SHARE_ALL, NULL, OPEN_EXISTING,
                                FILE_FLAG_BACKUP_SEMANTICS, NULL);
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    bool is_touched = handle != INVALID_HANDLE_VALUE && SetFileTime(handle, NULL, NULL, &now);
    if (!is_touched) fail_with_last_error();
    if (handle != INVALID_HANDLE_VALUE) CloseHandle(handle);
    return is_touched;
}

/* ---- Claims ----
 *
 * Windows' locks bar others from reading, and folders have none. So a claim is an event that is
 * named after the file, and lasts while its maker holds it. */

enum { CLAIM_NAME_BYTES = 64 };

static bool name_claim(int descriptor, char name[CLAIM_NAME_BYTES]) {
    struct stat status;
    return fstat(descriptor, &status) == 0 &&
           snprintf(name, CLAIM_NAME_BYTES, "Global\\ds4-pager-%llx-%llx", status.st_dev,
                    status.st_ino) > 0;
}

bool file_claim(int descriptor) {
    char name[CLAIM_NAME_BYTES];
    if (!name_claim(descriptor, name)) return false;
    HANDLE claim = CreateEventA(NULL, true, false, name);
    if (claim && GetLastError() != ERROR_ALREADY_EXISTS) {
        open_file_of(descriptor)->claim = claim;
        return true;
    }
    if (claim) CloseHandle(claim);
    errno = EWOULDBLOCK;
    return false;
}

bool file_is_claimed(int descriptor) {
    char name[CLAIM_NAME_BYTES];
    if (!name_claim(descriptor, name)) return true;
    HANDLE claim = OpenEventA(SYNCHRONIZE, false, name);
    return claim ? CloseHandle(claim) : GetLastError() != ERROR_FILE_NOT_FOUND;
}

bool file_take_lock(int descriptor) {
    if (LockFile(handle_of(descriptor), 0, 0, 1, 0)) return true;
    errno = GetLastError() == ERROR_LOCK_VIOLATION ? EWOULDBLOCK : ENOLCK;
    return false;
}
