/* What is known of a file, or of its disk. */
#include "platform/windows/libc/descriptors.h"

#include <errno.h>
#include <sys/statvfs.h>

enum { TICKS_PER_SECOND = 10000000, NANOSECONDS_PER_TICK = 100, BLOCK_BYTES = 512 };

static const long long SECONDS_FROM_1601_TO_1970 = 11644473600;

static struct timespec time_from(LARGE_INTEGER ticks) {
    return (struct timespec){ticks.QuadPart / TICKS_PER_SECOND - SECONDS_FROM_1601_TO_1970,
                             (long)(ticks.QuadPart % TICKS_PER_SECOND) * NANOSECONDS_PER_TICK};
}

/* Other reparse points, such as OneDrive's, are files like any other. */
static bool is_link(HANDLE handle) {
    FILE_ATTRIBUTE_TAG_INFO tag;
    return GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &tag, sizeof tag) &&
           (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) &&
           IsReparseTagNameSurrogate(tag.ReparseTag);
}

static int examine(HANDLE handle, struct stat *status) {
    DWORD type = GetFileType(handle);
    if (type == FILE_TYPE_CHAR || type == FILE_TYPE_PIPE) {
        *status = (struct stat){.st_mode = type == FILE_TYPE_CHAR ? S_IFCHR : S_IFIFO};
        return 0;
    }
    BY_HANDLE_FILE_INFORMATION file;
    FILE_BASIC_INFO times;
    FILE_STANDARD_INFO sizes;
    if (!GetFileInformationByHandle(handle, &file) ||
        !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times) ||
        !GetFileInformationByHandleEx(handle, FileStandardInfo, &sizes, sizeof sizes))
        return fail_with_last_error();
    *status = (struct stat){
        .st_dev = file.dwVolumeSerialNumber,
        .st_ino = (unsigned long long)file.nFileIndexHigh << 32 | file.nFileIndexLow,
        .st_mode = sizes.Directory ? S_IFDIR : S_IFREG,
        .st_nlink = file.nNumberOfLinks,
        .st_size = sizes.EndOfFile.QuadPart,
        .st_blocks = sizes.AllocationSize.QuadPart / BLOCK_BYTES,
        .st_mtim = time_from(times.LastWriteTime),
        .st_ctim = time_from(times.ChangeTime),
    };
    return 0;
}

static HANDLE open_to_examine(const char *path, bool follows) {
    struct wide_path wide;
    if (!widen_path(path, &wide)) return INVALID_HANDLE_VALUE;
    HANDLE handle = CreateFileW(
        wide.text, FILE_READ_ATTRIBUTES, SHARE_ALL, NULL, OPEN_EXISTING,
        FILE_FLAG_BACKUP_SEMANTICS | (follows ? 0 : FILE_FLAG_OPEN_REPARSE_POINT), NULL);
    if (handle == INVALID_HANDLE_VALUE) fail_with_last_error();
    return handle;
}

/* Opening a device or a pipe has effects, so those are known by their names. */
static bool is_device(const char *path) {
    static const char *const names[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/null"};
    for (size_t i = 0; i < ARRAYSIZE(names); i++)
        if (strcmp(path, names[i]) == 0) return true;
    struct wide_path wide;
    return widen_path(path, &wide) && wide.text[2] == L'.' && wide.text[5] != L':';
}

static int examine_path(const char *path, bool follows, struct stat *status) {
    if (is_device(path)) {
        *status = (struct stat){.st_mode = S_IFCHR};
        return 0;
    }
    HANDLE handle = open_to_examine(path, follows);
    if (handle == INVALID_HANDLE_VALUE) return -1;
    int result = examine(handle, status);
    if (!follows && is_link(handle)) status->st_mode = S_IFLNK;
    CloseHandle(handle);
    return result;
}

int stat(const char *path, struct stat *status) {
    return examine_path(path, true, status);
}

int lstat(const char *path, struct stat *status) {
    return examine_path(path, false, status);
}

int fstat(int descriptor, struct stat *status) {
    return examine(handle_of(descriptor), status);
}

int fstatat(int folder, const char *name, struct stat *status, int flags) {
    char path[PATH_MAX];
    return path_at(folder, name, path) ? examine_path(path, flags != AT_SYMLINK_NOFOLLOW, status)
                                       : -1;
}

int access(const char *path, int mode) {
    struct stat status;
    if (stat(path, &status) != 0) return -1;
    if (!S_ISREG(status.st_mode) || !(mode & (R_OK | W_OK))) return 0;
    int descriptor = open(path, mode & W_OK ? O_WRONLY : O_RDONLY);
    return descriptor < 0 ? -1 : close(descriptor);
}

char *realpath(const char *path, char resolved[PATH_MAX]) {
    HANDLE handle = open_to_examine(path, true);
    if (handle == INVALID_HANDLE_VALUE) return NULL;
    struct wide_path wide;
    DWORD length = GetFinalPathNameByHandleW(handle, wide.text, PATH_MAX, 0);
    CloseHandle(handle);
    /* Some RAM disks cannot name their files. */
    if ((length == 0 || length >= PATH_MAX) && !widen_path(path, &wide)) return NULL;
    return narrow_path(wide.text, resolved) ? resolved : NULL;
}

int statvfs(const char *path, struct statvfs *disk) {
    struct wide_path wide, volume;
    ULARGE_INTEGER available, total;
    if (access(path, F_OK) != 0 || !widen_path(path, &wide)) return -1;
    if (!GetVolumePathNameW(wide.text, volume.text, PATH_MAX) ||
        !GetDiskFreeSpaceExW(volume.text, &available, &total, NULL))
        return fail_with_last_error();
    *disk = (struct statvfs){1, total.QuadPart, available.QuadPart};
    return 0;
}
