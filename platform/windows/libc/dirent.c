#include "platform/windows/libc/descriptors.h"

#include <dirent.h>
#include <errno.h>

struct folder_listing {
    int descriptor;
    HANDLE search;
    WIN32_FIND_DATAW found;
    bool has_found;
    struct dirent entry;
};

DIR *fdopendir(int descriptor) {
    char pattern[PATH_MAX];
    struct wide_path wide;
    if (!path_at(descriptor, "*", pattern) || !widen_path(pattern, &wide)) return NULL;
    DIR *listing = malloc(sizeof *listing);
    if (!listing) return NULL;
    listing->descriptor = descriptor;
    listing->search = FindFirstFileW(wide.text, &listing->found);
    listing->has_found = listing->search != INVALID_HANDLE_VALUE;
    /* An empty root has not even a ".". */
    if (listing->has_found || GetLastError() == ERROR_FILE_NOT_FOUND) return listing;
    fail_with_last_error();
    free(listing);
    return NULL;
}

DIR *opendir(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0) return NULL;
    DIR *listing = fdopendir(descriptor);
    if (!listing) close(descriptor);
    return listing;
}

struct dirent *readdir(DIR *listing) {
    if (!listing->has_found) return NULL;
    WideCharToMultiByte(CP_UTF8, 0, listing->found.cFileName, -1, listing->entry.d_name,
                        sizeof listing->entry.d_name, NULL, NULL);
    listing->has_found = FindNextFileW(listing->search, &listing->found);
    return &listing->entry;
}

int dirfd(DIR *listing) {
    return listing->descriptor;
}

int closedir(DIR *listing) {
    if (listing->search != INVALID_HANDLE_VALUE) FindClose(listing->search);
    int descriptor = listing->descriptor;
    free(listing);
    return close(descriptor);
}
