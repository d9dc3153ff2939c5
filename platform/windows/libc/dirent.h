#pragma once

typedef struct folder_listing DIR;

struct dirent {
    char d_name[3 * NAME_MAX + 1]; /* a unit of UTF-16 makes at most three bytes */
};

#define opendir posix_opendir
#define readdir posix_readdir
#define closedir posix_closedir

DIR *opendir(const char *path);
DIR *fdopendir(int descriptor);
struct dirent *readdir(DIR *listing);
int dirfd(DIR *listing);
int closedir(DIR *listing);
