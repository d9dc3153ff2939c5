/* Making, changing and removing the names of files. */
#include "platform/windows/libc/descriptors.h"

#include <errno.h>
#include <sys/random.h>
#include <wchar.h>

enum { RENAME_TRIES = 20, RENAME_PAUSE_MS = 50, NAME_TRIES = 100, RANDOM_LETTERS = 6 };

static int result_of(BOOL succeeded) {
    return succeeded ? 0 : fail_with_last_error();
}

int mkdir(const char *path, int mode) {
    struct wide_path wide;
    if (!widen_path(path, &wide)) return -1;
    if (CreateDirectoryW(wide.text, security_for(mode))) return 0;
    /* A drive's root is refused for another reason. */
    int cause = errno_from(GetLastError());
    errno = access(path, F_OK) == 0 ? EEXIST : cause;
    return -1;
}

int chmod(const char *path, int mode) {
    struct wide_path wide;
    const SECURITY_ATTRIBUTES *security = security_for(mode);
    if (!widen_path(path, &wide)) return -1;
    return result_of(!security || SetFileSecurityW(wide.text, DACL_SECURITY_INFORMATION,
                                                   security->lpSecurityDescriptor));
}

int rmdir(const char *path) {
    struct wide_path wide;
    return widen_path(path, &wide) ? result_of(RemoveDirectoryW(wide.text)) : -1;
}

int unlink(const char *path) {
    struct wide_path wide;
    return widen_path(path, &wide) ? result_of(DeleteFileW(wide.text)) : -1;
}

int unlinkat(int folder, const char *name, int flags) {
    (void)flags;
    char path[PATH_MAX];
    return path_at(folder, name, path) ? unlink(path) : -1;
}

/* It fails while another program has the old file open, as a virus scanner does for a moment. */
int rename(const char *old_name, const char *new_name) {
    struct wide_path from, to;
    if (!widen_path(old_name, &from) || !widen_path(new_name, &to)) return -1;
    for (int tries = 1; !MoveFileExW(from.text, to.text, MOVEFILE_REPLACE_EXISTING); tries++) {
        fail_with_last_error();
        if (tries == RENAME_TRIES || (errno != EACCES && errno != EBUSY)) return -1;
        Sleep(RENAME_PAUSE_MS);
    }
    return 0;
}

int link(const char *existing, const char *name) {
    struct wide_path from, to;
    if (!widen_path(existing, &from) || !widen_path(name, &to)) return -1;
    return result_of(CreateHardLinkW(to.text, from.text, NULL));
}

int linkat(int from, const char *existing, int to, const char *name, int flags) {
    (void)from, (void)to, (void)flags;
    char resolved[PATH_MAX];
    return realpath(existing, resolved) ? link(resolved, name) : -1;
}

int symlink(const char *target, const char *name) {
    struct wide_path from, to;
    if (!widen_path(name, &from)) return -1;
    if (!MultiByteToWideChar(CP_UTF8, 0, target, -1, to.text, PATH_MAX))
        return fail_with_last_error();
    for (wchar_t *at = to.text; (at = wcschr(at, L'/'));) *at = L'\\';
    if (!CreateSymbolicLinkW(from.text, to.text, SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE))
        return fail_with_last_error();
    /* Wine reports success, and makes nothing. */
    if (GetFileAttributesW(from.text) != INVALID_FILE_ATTRIBUTES) return 0;
    errno = EPERM;
    return -1;
}

/* ---- Temporary names ---- */

static int create_uniquely(char *pattern, int (*create)(const char *path)) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789";
    char *ending = pattern + strlen(pattern) - RANDOM_LETTERS;
    for (int tries = 1;; tries++) {
        unsigned char random[RANDOM_LETTERS];
        if (getrandom(random, sizeof random, 0) < 0) return -1;
        for (int i = 0; i < RANDOM_LETTERS; i++) ending[i] = letters[random[i] % strlen(letters)];
        int result = create(pattern);
        if (result >= 0 || errno != EEXIST || tries == NAME_TRIES) return result;
    }
}

static int create_file(const char *path) {
    return open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
}

static int create_folder(const char *path) {
    return mkdir(path, 0700);
}

int mkostemp(char *pattern, int flags) {
    (void)flags;
    return create_uniquely(pattern, create_file);
}

char *mkdtemp(char *pattern) {
    return create_uniquely(pattern, create_folder) == 0 ? pattern : NULL;
}
