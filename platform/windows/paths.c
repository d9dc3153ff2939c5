#include "platform/paths.h"

#include "platform/windows/libc/win32.h"

#include <pthread.h>

const char *path_last_part(const char *path) {
    if (path[0] && path[1] == ':') path += 2;
    for (const char *separator; (separator = strpbrk(path, "/\\"));) path = separator + 1;
    return path;
}

/* As Python has it, so that the hub's cache is the one that its own tools use. */
const char *folder_of_user(const char *name) {
    const char *own = getenv("USERNAME");
    return !name || (own && strcasecmp(name, own) == 0) ? getenv("USERPROFILE") : NULL;
}

static char temporaries[PATH_MAX];

static void find_temporaries(void) {
    struct wide_path wide;
    DWORD length = GetTempPathW(PATH_MAX, wide.text);
    if (length > 0 && length < PATH_MAX && narrow_path(wide.text, temporaries))
        temporaries[strlen(temporaries) - 1] = '\0'; /* its separator */
}

/* Not $TMPDIR, which may differ between the shells of the processes. */
const char *folder_for_sharing(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_temporaries);
    return temporaries;
}

const char *folder_for_temporaries(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : folder_for_sharing();
}
