/* The POSIX and GNU calls that MinGW lacks or gets wrong. Every C source starts with this.
 *
 * This folder also replaces open(), close(), read(), write(), fopen(), access(), isatty(),
 * chmod(), rename(), unlink(), rmdir() and fmaf() when linking. Paths are UTF-8 and may be long,
 * files are binary, and an open file can be renamed or removed. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* MinGW's printf is C99's, but the compiler would check formats against Microsoft's. */
#define format(kind, string, first) format(gnu_printf, string, first)

#undef PATH_MAX
#define PATH_MAX 4096
#define NAME_MAX 255
#undef RAND_MAX
#define RAND_MAX INT_MAX

/* ---- Files ---- */

/* No handle is ever inherited, and no opening waits. */
#define O_CLOEXEC 0
#define O_NONBLOCK 0
#define O_DIRECT 0x1000000
#define O_DIRECTORY 0x2000000
#define O_NOFOLLOW 0x4000000

#define AT_FDCWD (-100)
#define AT_SYMLINK_NOFOLLOW 1
#define AT_SYMLINK_FOLLOW 2
#define POSIX_FADV_WILLNEED 3
#define S_IFLNK 0xA000

#undef stat
#undef fstat
#undef ftruncate
#define stat posix_stat
#define fstat posix_fstat
#define ftruncate posix_ftruncate
#define mkdir(path, mode) posix_mkdir(path, mode)
#define st_mtime st_mtim.tv_sec

struct stat {
    unsigned long long st_dev, st_ino;
    unsigned st_mode, st_nlink;
    off_t st_size, st_blocks;
    struct timespec st_mtim, st_ctim;
};

int stat(const char *path, struct stat *status);
int lstat(const char *path, struct stat *status);
int fstat(int descriptor, struct stat *status);
int fstatat(int folder, const char *name, struct stat *status, int flags);

int openat(int folder, const char *name, int flags);
int mkostemp(char *pattern, int flags);
int ftruncate(int descriptor, off_t length);
int fsync(int descriptor);

/* Threads that read one file at once each get a handle, since one serves one read at a time. */
ssize_t pread(int descriptor, void *bytes, size_t length, off_t offset);
/* This moves the file's position. */
ssize_t pwrite(int descriptor, const void *bytes, size_t length, off_t offset);
int posix_fadvise(int descriptor, off_t offset, off_t length, int advice);

/* A mode without rights for others admits only the user and the system. */
int mkdir(const char *path, int mode);
char *mkdtemp(char *pattern);
int unlinkat(int folder, const char *name, int flags);
int link(const char *existing, const char *name);
/* Both folders must be AT_FDCWD, and a symbolic link is followed. */
int linkat(int from, const char *existing, int to, const char *name, int flags);
/* To a file. EPERM without Developer Mode. */
int symlink(const char *target, const char *name);
/* With forward slashes. */
char *realpath(const char *path, char resolved[PATH_MAX]);

/* ---- The rest ---- */

#define flockfile _lock_file
#define funlockfile _unlock_file

int setenv(const char *name, const char *value, int overwrite);
int unsetenv(const char *name);
char *strsep(char **text, const char *separators);
char *strcasestr(const char *text, const char *wanted);
void *memmem(const void *bytes, size_t length, const void *wanted, size_t wanted_length);
void *reallocarray(void *memory, size_t count, size_t size);
void qsort_r(void *items, size_t count, size_t size,
             int (*compare)(const void *, const void *, void *), void *user);
/* Gives the numbers of glibc's, so that a seed means the same on both systems. */
#undef rand_r
int rand_r(unsigned *seed);
