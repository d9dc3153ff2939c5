#include "tools/io/files.h"

#include "base/buffer.h"
#include "platform/paths.h"
#include "platform/process.h"
#include "tools/io/interrupt.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Paths ---- */

enum outcome path_format(char path[PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX ? DONE : failed("the name %.100s... is too long.", path);
}

const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool path_in_home(char path[PATH_MAX], const char *variable, const char *fallback,
                  const char *name) {
    const char *folder = environment(variable);
    if (folder) return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
    const char *home = folder_of_user(NULL);
    return home && snprintf(path, PATH_MAX, "%s/%s/%s", home, fallback, name) < PATH_MAX;
}

char *path_drop_last_part(char *path) {
    size_t length = path_last_part(path) - path;
    bool is_root = length <= 1 || path[length - 1] == ':';
    path[length - !is_root] = '\0';
    return path;
}

/* Returns the last part of `path`. */
static const char *split_path(const char *path, char folder[PATH_MAX]) {
    const char *name = path_last_part(path);
    snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

static bool is_same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool look_up(const char *path, struct stat *status) {
    return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, status) : stat(path, status)) == 0;
}

bool file_is_same(const char *a, const char *b) {
    struct stat first, second;
    if (!a || !b) return false;
    if (look_up(a, &first) && look_up(b, &second))
        return S_ISREG(first.st_mode) && is_same_inode(&first, &second);
    char folder_a[PATH_MAX], folder_b[PATH_MAX];
    return strcmp(split_path(a, folder_a), split_path(b, folder_b)) == 0 &&
           look_up(folder_a, &first) && look_up(folder_b, &second) &&
           is_same_inode(&first, &second);
}

/* ---- Reading ---- */

static int read_all(int fd, struct buffer *all) {
    char bytes[1 << 16];
    while (!interrupt_signal()) {
        ssize_t count = read(fd, bytes, sizeof bytes);
        if (count < 0 && errno != EINTR) return errno;
        if (count >= 0) buffer_add(all, bytes, count);
        if (all->is_out_of_memory) return ENOMEM;
        if (count == 0) return 0;
    }
    return EINTR;
}

enum outcome file_read(const char *path, char **text, size_t *length) {
    struct buffer all = {0};
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    int cause = fd < 0 ? errno : read_all(fd, &all);
    if (fd >= 0) close(fd);
    if (cause) buffer_free(&all);
    *text = all.bytes;
    *length = all.length;
    if (cause == 0) return DONE;
    return cause == EINTR ? INTERRUPTED : failed("cannot read %s: %s.", path, strerror(cause));
}

/* ---- Writing ---- */

int file_write_all(int fd, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t count = write(fd, (const char *)bytes + done, length - done);
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) done += count;
        if (done < length && interrupt_signal()) return EINTR;
    }
    return 0;
}

/* `folder` is cut short on the way, and restored. */
static int make_folder(char *folder) {
    if (!*folder || mkdir(folder, 0777) == 0 || errno == EEXIST) return 0;
    size_t name = path_last_part(folder) - folder;
    if (errno != ENOENT || name <= 1) return errno;
    char separator = folder[name - 1];
    folder[name - 1] = '\0';
    int cause = make_folder(folder);
    folder[name - 1] = separator;
    return cause || mkdir(folder, 0777) == 0 || errno == EEXIST ? cause : errno;
}

int file_make_parents(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    return make_folder(path_drop_last_part(folder));
}

/* A pipe, a device, or the file that our own output goes to, as /dev/stdout may be. */
static bool is_stream(const char *path) {
    struct stat file, ours;
    if (stat(path, &file) != 0) return false;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &ours) == 0 && is_same_inode(&file, &ours)) return true;
    return !S_ISREG(file.st_mode);
}

bool file_is_abandoned(const char *entry, const char *name) {
    size_t length = strlen(name);
    if (strncmp(entry, name, length) != 0 || entry[length] != '.' ||
        !isdigit((unsigned char)entry[length + 1]))
        return false;
    char *end;
    uint64_t writer = strtoull(entry + length + 1, &end, 10);
    return strcmp(end, ".tmp") == 0 && process_is_gone(writer);
}

/* What kill -9 or a power cut left of earlier attempts to replace `path`. */
static void remove_abandoned(const char *path) {
    char folder[PATH_MAX];
    const char *name = split_path(path, folder);
    DIR *listing = opendir(folder);
    if (!listing) return;
    int fd = dirfd(listing);
    for (const struct dirent *entry; fd >= 0 && (entry = readdir(listing));)
        if (file_is_abandoned(entry->d_name, name)) unlinkat(fd, entry->d_name, 0);
    closedir(listing);
}

static int create_beside(const char *path, mode_t mode, char temporary[PATH_MAX]) {
    if (snprintf(temporary, PATH_MAX, "%s.%d.tmp", path, (int)getpid()) < PATH_MAX)
        return open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    errno = ENAMETOOLONG;
    return -1;
}

static int write_and_close(int fd, const char *text) {
    if (fd < 0) return errno;
    int cause = file_write_all(fd, text, strlen(text));
    return close(fd) != 0 && cause == 0 ? errno : cause;
}

static int replace(const char *path, const char *text, mode_t mode) {
    if (is_stream(path)) return write_and_close(open(path, O_WRONLY | O_APPEND | O_CLOEXEC), text);
    char resolved[PATH_MAX], temporary[PATH_MAX];
    if (realpath(path, resolved)) path = resolved;
    remove_abandoned(path);
    int fd = create_beside(path, mode, temporary);
    if (fd < 0) return errno;
    int cause = write_and_close(fd, text);
    if (cause == 0 && rename(temporary, path) != 0) cause = errno;
    if (cause != 0) unlink(temporary);
    return cause;
}

int file_replace(const char *path, const char *text) {
    return replace(path, text, 0666);
}

int file_replace_privately(const char *path, const char *text) {
    return replace(path, text, 0600);
}

bool names_checkpoint_settings(const char *name) {
    static const char *const names[] = {"config.json",         "generation_config.json",
                                        "tokenizer.json",      "tokenizer_config.json",
                                        "chat_template.jinja", "model.safetensors.index.json"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0) return true;
    return false;
}

/* Weights are known by their contents, which also finds the other shards of a split model. A
 * safetensors file starts with a length of eight bytes, and then JSON. */
static bool is_model(const char *path) {
    if (is_stream(path)) return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    char start[10] = {0};
    bool found = read(fd, start, sizeof start) >= 4 &&
                 (memcmp(start, "GGUF", 4) == 0 || memcmp(start + 4, "\0\0\0\0{\"", 6) == 0);
    close(fd);
    char spelled[PATH_MAX]; /* as the disk has it, which may ignore case */
    return found || names_checkpoint_settings(path_last_part(path)) ||
           (realpath(path, spelled) && names_checkpoint_settings(path_last_part(spelled)));
}

static int why_unwritable(const char *path) {
    struct stat status;
    if (!*path) return ENOENT;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) return EISDIR;
    if (access(path, W_OK) != 0 && errno != ENOENT) return errno;
    if (is_stream(path)) return 0;
    char temporary[PATH_MAX];
    int fd = create_beside(path, 0666, temporary);
    if (fd < 0) return errno;
    close(fd);
    unlink(temporary);
    return 0;
}

enum outcome file_check_output(const char *option, const char *path, const char *input) {
    if (!path) return DONE;
    if (strcmp(path, "-") == 0)
        return misused("%s takes a file name. For standard output, name /dev/stdout.", option);
    if (is_model(path))
        return misused("%s would overwrite the model %s. Name another file.", option, path);
    if (file_is_same(path, input))
        return misused("%s would overwrite the input %s. Name another file.", option, path);
    int cause = why_unwritable(path);
    return cause ? failed("cannot write %s for %s: %s.", path, option, strerror(cause)) : DONE;
}
