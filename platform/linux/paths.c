#include "platform/paths.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *path_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *folder_of_user(const char *name) {
    const char *home = getenv("HOME");
    if (!name && home && *home) return home;
    const struct passwd *user = name ? getpwnam(name) : getpwuid(getuid());
    return user ? user->pw_dir : NULL;
}

const char *folder_for_temporaries(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

const char *folder_for_sharing(void) {
    return "/dev/shm";
}
