/* Invariants, while the blob's lock is held:
 *  (1) The .incomplete file has `have` bytes, and `digest` has seen exactly those.
 *  (2) It takes the blob's name only once its size and hash are right and it is on the disk. */
#include "tools/hub/download.h"

#include "base/units.h"
#include "tools/hub/http.h"
#include "tools/io/interrupt.h"
#include "tools/io/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FRUITLESS_ATTEMPTS = 4 };

struct download {
    const struct repository *repository;
    const struct hub_file *file;
    const char *commit, *task;
    char blob[PATH_MAX], partial[PATH_MAX];
    int fd;
    uint64_t have;
    int write_errno;
    bool too_long;
    union {
        SHA2_CTX sha256;
        SHA1_CTX sha1;
    } digest;
    struct progress progress;
};

/* ---- The hash ---- */

static bool is_git_hash(const struct download *download) {
    return strlen(download->file->hash) == SHA1_DIGITS;
}

static void digest_start(struct download *download) {
    download->have = 0;
    if (!is_git_hash(download)) {
        SHA256Init(&download->digest.sha256);
        return;
    }
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, download->file->size);
    SHA1Init(&download->digest.sha1);
    SHA1Update(&download->digest.sha1, (const uint8_t *)header, length + 1);
}

static void digest_add(struct download *download, const void *bytes, size_t length) {
    if (is_git_hash(download))
        SHA1Update(&download->digest.sha1, bytes, length);
    else
        SHA256Update(&download->digest.sha256, bytes, length);
    download->have += length;
    progress_update(&download->progress, download->have, download->file->size);
}

static bool digest_matches(struct download *download) {
    char hash[SHA256_DIGITS + 1];
    if (is_git_hash(download))
        SHA1End(&download->digest.sha1, hash);
    else
        SHA256End(&download->digest.sha256, hash);
    return strcmp(hash, download->file->hash) == 0;
}

/* ---- The transfer ---- */

static enum outcome fail_on(const char *path, int cause) {
    return failed("cannot write %s: %s. HF_HOME moves the cache.", path, strerror(cause));
}

static int start_over(struct download *download) {
    digest_start(download);
    return ftruncate(download->fd, 0) == 0 ? 0 : errno;
}

static enum outcome read_earlier_part(struct download *download) {
    uint8_t buffer[1 << 16];
    digest_start(download);
    progress_begin(&download->progress, "Resuming", PROGRESS_BYTES, 0);
    for (ssize_t count; (count = read(download->fd, buffer, sizeof buffer)) != 0;) {
        if (interrupt_signal()) return INTERRUPTED;
        if (count < 0) return failed("cannot read %s: %s.", download->partial, strerror(errno));
        digest_add(download, buffer, count);
    }
    int cause = download->have > download->file->size ? start_over(download) : 0;
    return cause ? fail_on(download->partial, cause) : DONE;
}

static bool on_bytes(void *user, uint64_t offset, const char *bytes, size_t length) {
    struct download *download = user;
    download->too_long = offset + length > download->file->size;
    if (download->too_long) return false;
    if (offset < download->have) download->write_errno = start_over(download);
    if (!download->write_errno) download->write_errno = file_write_all(download->fd, bytes, length);
    if (download->write_errno) return false;
    digest_add(download, bytes, length);
    return true;
}

static enum outcome receive(struct download *download, const char *target) {
    const struct hub_file *file = download->file;
    struct http_request request = {.target = target, .on_bytes = on_bytes, .user = download};
    uint64_t furthest = download->have;
    for (int fruitless = 0; download->have < file->size;) {
        request.from = download->have;
        progress_begin(&download->progress, download->task, PROGRESS_BYTES, download->have);
        enum outcome outcome = http_get(download->repository, &request);
        if (outcome == INTERRUPTED) return outcome;
        if (download->write_errno) return fail_on(download->partial, download->write_errno);
        /* A whole answer of the wrong length is left for the hash to refuse. */
        if (outcome == DONE || download->too_long) break;

        fruitless = download->have > furthest ? 0 : fruitless + 1;
        if (download->have > furthest) furthest = download->have;
        if (!request.worth_retrying || fruitless == FRUITLESS_ATTEMPTS)
            return failed("cannot download %s: %s The same command resumes from %s.", file->path,
                          request.problem, format_size(download->have).text);
        console_complain("the download stopped at %s; trying again.",
                         format_size(download->have).text);
        poll(NULL, 0, 2000 * fruitless);
    }
    return DONE;
}

static enum outcome publish(struct download *download) {
    if (download->too_long || !digest_matches(download)) {
        unlink(download->partial);
        return failed("%s arrived damaged: its checksum is not %s. It has been deleted; run the "
                      "command again.",
                      download->file->path, download->file->hash);
    }
    if (fsync(download->fd) != 0 || rename(download->partial, download->blob) != 0)
        return fail_on(download->blob, errno);
    return DONE;
}

static enum outcome create(const char *path, int *fd) {
    int cause = file_make_parents(path);
    if (cause) return fail_on(path, cause);
    *fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return *fd < 0 ? fail_on(path, errno) : DONE;
}

enum outcome download_target(const struct repository *repository, const char *commit,
                             const struct hub_file *file, char target[PATH_MAX]) {
    char escaped[PATH_MAX];
    if (!http_escape_path(file->path, escaped))
        return failed("the name %.100s... is too long.", file->path);
    return path_format(target, "/%s/resolve/%s/%s", repository->name, commit, escaped);
}

/* A download that has nothing to resume leaves nothing. A folder that holds other files stays. */
static void remove_if_empty(const struct download *download) {
    struct stat partial;
    char blobs[PATH_MAX];
    if (stat(download->partial, &partial) == 0 && partial.st_size == 0) unlink(download->partial);
    memcpy(blobs, download->blob, sizeof blobs);
    if (rmdir(dirname(blobs)) == 0) rmdir(download->repository->folder);
}

static enum outcome transfer(struct download *download) {
    char target[PATH_MAX];
    TRY(download_target(download->repository, download->commit, download->file, target));
    TRY(create(download->partial, &download->fd));
    enum outcome outcome = read_earlier_part(download);
    if (outcome == DONE) outcome = receive(download, target);
    if (outcome == DONE) outcome = publish(download);
    progress_end(&download->progress);
    close(download->fd);
    if (outcome != DONE) remove_if_empty(download);
    return outcome;
}

/* ---- The cache ---- */

static enum outcome name_files(struct download *download) {
    TRY(path_format(download->blob, "%s/blobs/%s", download->repository->folder,
                    download->file->hash));
    return path_format(download->partial, "%s.incomplete", download->blob);
}

static bool is_complete(const struct download *download) {
    struct stat blob;
    return stat(download->blob, &blob) == 0 && (uint64_t)blob.st_size == download->file->size;
}

/* A file system without locks is no reason to refuse. */
static enum outcome wait_for_lock(int fd, const char *name) {
    for (bool told = false; flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
         told = true) {
        if (!told) console_note("Waiting for another program that is downloading %s", name);
        poll(NULL, 0, 200);
        if (interrupt_signal()) return INTERRUPTED;
    }
    return DONE;
}

uint64_t download_bytes_left(const struct repository *repository, const struct hub_file *file) {
    struct download download = {.repository = repository, .file = file};
    struct stat partial;
    if (name_files(&download) != DONE) return file->size;
    if (is_complete(&download)) return 0;
    bool resumes = stat(download.partial, &partial) == 0 && (uint64_t)partial.st_size <= file->size;
    return file->size - (resumes ? partial.st_size : 0);
}

enum outcome download_blob(const struct repository *repository, const char *commit,
                           const struct hub_file *file, const char *task) {
    struct download download = {
        .repository = repository, .file = file, .commit = commit, .task = task};
    TRY(name_files(&download));
    if (is_complete(&download)) return DONE;
    char lock_path[PATH_MAX];
    int lock;
    TRY(path_format(lock_path, "%s/%s.lock", repository->locks, file->hash));
    TRY(create(lock_path, &lock));
    enum outcome outcome = wait_for_lock(lock, file->path);
    if (outcome == DONE && !is_complete(&download)) outcome = transfer(&download);
    close(lock);
    return outcome;
}
