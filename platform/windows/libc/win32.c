#include "platform/windows/libc/win32.h"

#include <errno.h>
#include <pthread.h>
#include <sddl.h>
#include <wchar.h>

int errno_from(DWORD code) {
    static const struct {
        DWORD code;
        int cause;
    } causes[] = {
        {ERROR_FILE_NOT_FOUND, ENOENT},
        {ERROR_PATH_NOT_FOUND, ENOENT},
        {ERROR_INVALID_DRIVE, ENOENT},
        {ERROR_INVALID_NAME, ENOENT},
        {ERROR_BAD_PATHNAME, ENOENT},
        {ERROR_BAD_NETPATH, ENOENT},
        {ERROR_BAD_NET_NAME, ENOENT},
        {ERROR_DELETE_PENDING, ENOENT},
        {ERROR_DIRECTORY, ENOTDIR},
        {ERROR_DIR_NOT_EMPTY, ENOTEMPTY},
        {ERROR_FILE_EXISTS, EEXIST},
        {ERROR_ALREADY_EXISTS, EEXIST},
        {ERROR_ACCESS_DENIED, EACCES},
        {ERROR_SHARING_VIOLATION, EBUSY},
        {ERROR_LOCK_VIOLATION, EBUSY},
        {ERROR_WRITE_PROTECT, EROFS},
        {ERROR_PRIVILEGE_NOT_HELD, EPERM},
        {ERROR_INVALID_FUNCTION, ENOSYS},
        {ERROR_NOT_SUPPORTED, ENOSYS},
        {ERROR_NOT_SAME_DEVICE, EXDEV},
        {ERROR_DISK_FULL, ENOSPC},
        {ERROR_HANDLE_DISK_FULL, ENOSPC},
        {ERROR_FILE_TOO_LARGE, EFBIG},
        {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG},
        {ERROR_TOO_MANY_OPEN_FILES, EMFILE},
        {ERROR_INVALID_HANDLE, EBADF},
        {ERROR_INVALID_PARAMETER, EINVAL},
        {ERROR_NOACCESS, EFAULT},
        {ERROR_INVALID_USER_BUFFER, EFAULT},
        {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
        {ERROR_OUTOFMEMORY, ENOMEM},
        {ERROR_COMMITMENT_LIMIT, ENOMEM},
        {ERROR_NO_SYSTEM_RESOURCES, ENOMEM},
        {ERROR_WORKING_SET_QUOTA, ENOMEM},
        {ERROR_BROKEN_PIPE, EPIPE},
        {ERROR_NO_DATA, EPIPE},
        {ERROR_PIPE_NOT_CONNECTED, EPIPE},
        {ERROR_OPERATION_ABORTED, EINTR},
        {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
    };
    for (size_t i = 0; i < ARRAYSIZE(causes); i++)
        if (causes[i].code == code) return causes[i].cause;
    return EIO;
}

int fail_with_last_error(void) {
    errno = errno_from(GetLastError());
    return -1;
}

HANDLE handle_of(int descriptor) {
    return descriptor < 0 ? INVALID_HANDLE_VALUE : (HANDLE)_get_osfhandle(descriptor);
}

/* ---- Paths ---- */

static const wchar_t LONG_FORM[] = L"\\\\?\\", LONG_SHARE[] = L"\\\\?\\UNC\\";

static bool starts_with(const wchar_t *text, const wchar_t *start) {
    return wcsncmp(text, start, wcslen(start)) == 0;
}

bool widen_path(const char *path, struct wide_path *wide) {
    enum { ROOM = PATH_MAX - ARRAYSIZE(LONG_SHARE) };
    wchar_t given[PATH_MAX], full[ROOM];
    DWORD length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, PATH_MAX)
                       ? GetFullPathNameW(given, ROOM, full, NULL)
                       : 0;
    if (length == 0 || length >= ROOM) {
        errno = strlen(path) >= ROOM || length ? ENAMETOOLONG : ENOENT;
        return false;
    }
    bool is_share = starts_with(full, L"\\\\");
    if (starts_with(full, LONG_FORM) || starts_with(full, L"\\\\.\\"))
        wcscpy(wide->text, full);
    else
        wcscat(wcscpy(wide->text, is_share ? LONG_SHARE : LONG_FORM), full + (is_share ? 2 : 0));
    return true;
}

bool narrow_path(const wchar_t *wide, char path[PATH_MAX]) {
    int slashes = starts_with(wide, LONG_SHARE) ? 2 : 0;
    wide += slashes ? wcslen(LONG_SHARE) : starts_with(wide, LONG_FORM) ? wcslen(LONG_FORM) : 0;
    memset(path, '/', slashes);
    if (!WideCharToMultiByte(CP_UTF8, 0, wide, -1, path + slashes, PATH_MAX - slashes, NULL,
                             NULL)) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
    return true;
}

/* ---- Rights ---- */

static SECURITY_ATTRIBUTES private_security = {.nLength = sizeof private_security};

/* By the user's own id, since an elevated program's files belong to the administrators. */
static void describe_private_security(void) {
    union {
        TOKEN_USER token;
        char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
    } user;
    HANDLE token;
    char *id = NULL, rules[256];
    if (OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) {
        if (GetTokenInformation(token, TokenUser, &user, sizeof user, &(DWORD){0}))
            ConvertSidToStringSidA(user.token.User.Sid, &id);
        CloseHandle(token);
    }
    snprintf(rules, sizeof rules, "D:P(A;OICI;FA;;;%s)(A;OICI;FA;;;SY)", id ? id : "OW");
    LocalFree(id);
    ConvertStringSecurityDescriptorToSecurityDescriptorA(
        rules, SDDL_REVISION_1, &private_security.lpSecurityDescriptor, NULL);
}

SECURITY_ATTRIBUTES *security_for(int mode) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (mode & 077) return NULL;
    pthread_once(&once, describe_private_security);
    return &private_security;
}
