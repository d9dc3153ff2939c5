/* Opening, closing, reading and writing. */
#include "platform/windows/libc/descriptors.h"

#include <errno.h>
#include <stdarg.h>

enum { MOST_DESCRIPTORS = 2048 }; /* the C library's limit */
enum { CONSOLE_UNITS = 4096, CTRL_Z = 26 };

struct open_file *open_file_of(int descriptor) {
    static struct open_file files[MOST_DESCRIPTORS];
    if (descriptor >= 0 && descriptor < MOST_DESCRIPTORS) return &files[descriptor];
    errno = EBADF;
    return NULL;
}

bool path_at(int folder, const char *name, char path[PATH_MAX]) {
    const struct open_file *file = open_file_of(folder);
    if (file && file->folder && snprintf(path, PATH_MAX, "%s/%s", file->folder, name) < PATH_MAX)
        return true;
    errno = file && file->folder ? ENAMETOOLONG : EBADF;
    return false;
}

/* ---- Opening ---- */

static HANDLE create_handle(const wchar_t *path, int flags, int mode) {
    DWORD access = flags & O_RDWR     ? GENERIC_READ | GENERIC_WRITE
                   : flags & O_WRONLY ? GENERIC_WRITE | FILE_READ_ATTRIBUTES
                                      : GENERIC_READ;
    DWORD creation = !(flags & O_CREAT) ? (flags & O_TRUNC ? TRUNCATE_EXISTING : OPEN_EXISTING)
                     : flags & O_EXCL   ? CREATE_NEW
                     : flags & O_TRUNC  ? CREATE_ALWAYS
                                        : OPEN_ALWAYS;
    DWORD options = (access == GENERIC_READ ? FILE_FLAG_BACKUP_SEMANTICS : 0) | /* folders too */
                    (flags & O_DIRECT ? FILE_FLAG_NO_BUFFERING : 0);
    return CreateFileW(path, access, SHARE_ALL, flags & O_CREAT ? security_for(mode) : NULL,
                       creation, options, NULL);
}

/* 0, or the errno with which Linux would refuse. */
static int check_kind(const char *path, int flags) {
    struct stat status;
    bool writes = flags & (O_WRONLY | O_RDWR);
    if (!writes && !(flags & (O_NOFOLLOW | O_DIRECTORY))) return 0;
    if ((flags & O_NOFOLLOW ? lstat : stat)(path, &status) != 0) return 0;
    if ((status.st_mode & S_IFMT) == S_IFLNK) return ELOOP;
    if (S_ISDIR(status.st_mode)) return writes && !(flags & O_EXCL) ? EISDIR : 0;
    return flags & O_DIRECTORY ? ENOTDIR : 0;
}

static int open_path(const char *path, int flags, int mode) {
    struct wide_path wide;
    if ((errno = check_kind(path, flags)) || !widen_path(path, &wide)) return -1;
    HANDLE handle = create_handle(wide.text, flags, mode);
    if (handle == INVALID_HANDLE_VALUE) return fail_with_last_error();
    int descriptor = _open_osfhandle((intptr_t)handle, O_BINARY | O_NOINHERIT | (flags & O_APPEND));
    struct open_file *file = open_file_of(descriptor);
    if (!file) {
        CloseHandle(handle);
        errno = EMFILE;
        return -1;
    }
    *file = (struct open_file){.is_direct = flags & O_DIRECT,
                               .folder = flags & O_DIRECTORY ? strdup(path) : NULL};
    return descriptor;
}

int open(const char *path, int flags, ...) {
    static const char *const standard[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    for (int i = 0; i <= STDERR_FILENO; i++)
        if (strcmp(path, standard[i]) == 0) return dup(i);
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return open_path(strcmp(path, "/dev/null") == 0 ? "NUL" : path, flags, mode);
}

int openat(int folder, const char *name, int flags) {
    char path[PATH_MAX];
    return path_at(folder, name, path) ? open(path, flags) : -1;
}

FILE *fopen(const char *path, const char *mode) {
    bool updates = strchr(mode, '+');
    int flags = updates ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (*mode != 'r') flags |= O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC);
    int descriptor = open(path, flags | (strchr(mode, 'x') ? O_EXCL : 0), 0666);
    if (descriptor < 0) return NULL;
    FILE *stream = fdopen(descriptor, (char[]){*mode, 'b', updates ? '+' : '\0', '\0'});
    if (!stream) close(descriptor);
    return stream;
}

int close(int descriptor) {
    struct open_file *file = open_file_of(descriptor);
    if (!file) return -1;
    end_reads(file);
    if (file->claim) CloseHandle(file->claim);
    free(file->folder);
    *file = (struct open_file){0};
    return _close(descriptor);
}

/* ---- Using ---- */

/* ReadFile() would give the console's own code page. A unit takes at most three bytes, and a pair
 * of them four. */
static int read_console(HANDLE console, char *bytes, unsigned length) {
    wchar_t units[CONSOLE_UNITS + 1];
    DWORD count = 0, more = 0, kept = 0;
    while (kept == 0) {
        if (!ReadConsoleW(console, units, min((length - 1) / 3, CONSOLE_UNITS), &count, NULL))
            return fail_with_last_error();
        if (count == 0 || units[0] == CTRL_Z) return 0;
        if (IS_HIGH_SURROGATE(units[count - 1]))
            ReadConsoleW(console, units + count, 1, &more, NULL);
        for (DWORD i = 0; i < count + more; i++)
            if (units[i] != L'\r') units[kept++] = units[i];
    }
    return WideCharToMultiByte(CP_UTF8, 0, units, (int)kept, bytes, (int)length, NULL, NULL);
}

int read(int descriptor, void *bytes, unsigned length) {
    if (length >= 4 && isatty(descriptor))
        return read_console(handle_of(descriptor), bytes, length);
    DWORD count;
    if (ReadFile(handle_of(descriptor), bytes, length, &count, NULL)) return (int)count;
    if (GetLastError() == ERROR_BROKEN_PIPE) return 0;
    if (GetLastError() != ERROR_INVALID_FUNCTION) return fail_with_last_error();
    errno = EISDIR;
    return -1;
}

/* The C library's own knows of O_APPEND, but calls most failures EINVAL. */
int write(int descriptor, const void *bytes, unsigned length) {
    _doserrno = 0;
    int count = _write(descriptor, bytes, length);
    if (count < 0 && _doserrno) errno = errno_from(_doserrno);
    return count;
}

ssize_t pwrite(int descriptor, const void *bytes, size_t length, off_t offset) {
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD count;
    if (!WriteFile(handle_of(descriptor), bytes, (DWORD)min(length, INT_MAX), &count, &place))
        return fail_with_last_error();
    return count;
}

int ftruncate(int descriptor, off_t length) {
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = length};
    return SetFileInformationByHandle(handle_of(descriptor), FileEndOfFileInfo, &end, sizeof end)
               ? 0
               : fail_with_last_error();
}

int fsync(int descriptor) {
    return FlushFileBuffers(handle_of(descriptor)) ? 0 : fail_with_last_error();
}

/* The C library's own takes NUL for a terminal. */
int isatty(int descriptor) {
    return GetConsoleMode(handle_of(descriptor), &(DWORD){0});
}
