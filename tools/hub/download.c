/* Invariants, while the blob's lock is held:
 *  (1) The .incomplete file has `have` bytes, and `digest` has seen exactly those.
 *  (2) It takes the blob's name only once its size and hash are right and it is on the disk. */
#include "tools/hub/download.h"

#include "base/units.h"
#include "platform/files.h"
#include "tools/hub/cache.h"
#include "tools/hub/remote_file.h"
#include "tools/io/interrupt.h"
#include "tools/io/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct download {
    struct client *client;
    const struct hub_file *file;
    const char *commit, *task;
    char blob[PATH_MAX], partial[PATH_MAX];
    int fd;
    uint64_t have;
    int write_errno;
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

static bool on_bytes(struct remote_read *read, const char *bytes, size_t length) {
    struct download *download = read->user;
    download->write_errno = file_write_all(download->fd, bytes, length);
    if (!download->write_errno) digest_add(download, bytes, length);
    return !download->write_errno;
}

static enum outcome receive(struct download *download) {
    struct remote_read read = {.have = download->have,
                               .wanted = download->file->size,
                               .on_bytes = on_bytes,
                               .user = download};
    progress_begin(&download->progress, download->task, PROGRESS_BYTES, download->have);
    enum outcome outcome =
        remote_file_read(download->client, download->commit, download->file, &read);
    if (outcome != FAILED) return outcome;
    if (download->write_errno) return fail_on(download->partial, download->write_errno);
    return failed("cannot download %s: %s. %s The same command resumes from %s.",
                  download->file->path, read.trouble.cause, read.trouble.advice,
                  format_size(download->have).text);
}

static enum outcome publish(struct download *download) {
    if (!digest_matches(download)) {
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

/* A download that has nothing to resume leaves nothing. A folder that holds other files stays. */
static void remove_if_empty(const struct download *download) {
    struct stat partial;
    char blobs[PATH_MAX];
    if (stat(download->partial, &partial) == 0 && partial.st_size == 0) unlink(download->partial);
    memcpy(blobs, download->blob, sizeof blobs);
    if (rmdir(path_drop_last_part(blobs)) == 0) rmdir(download->client->repository->folder);
}

static enum outcome transfer(struct download *download) {
    TRY(create(download->partial, &download->fd));
    enum outcome outcome = read_earlier_part(download);
    if (outcome == DONE) outcome = receive(download);
    if (outcome == DONE) outcome = publish(download);
    progress_end(&download->progress);
    close(download->fd);
    if (outcome != DONE) remove_if_empty(download);
    return outcome;
}

/* ---- The lock ---- */

/* A file system without locks is no reason to refuse. */
static enum outcome wait_for_lock(const struct download *download, int fd) {
    const char *name = download->file->path;
    for (bool told = false; !file_take_lock(fd) && errno == EWOULDBLOCK; told = true) {
        if (download->client->is_hurried) return failed("another program is downloading %s.", name);
        if (!told) console_note("Waiting for another program that is downloading %s", name);
        if (!interrupt_sleep(0.2)) return INTERRUPTED;
    }
    return DONE;
}

static enum outcome fetch_under_lock(struct download *download) {
    const struct repository *repository = download->client->repository;
    if (cache_has_in_snapshot(repository, download->commit, download->file)) return DONE;
    bool is_new = !cache_take_blob(repository, download->file);
    if (is_new) TRY(transfer(download));
    return cache_enter_snapshot(repository, download->commit, download->file, is_new);
}

enum outcome download_file(struct client *client, const char *commit, const struct hub_file *file,
                           const char *task) {
    const struct repository *repository = client->repository;
    if (cache_has_in_snapshot(repository, commit, file)) return DONE;
    struct download download = {.client = client, .file = file, .commit = commit, .task = task};
    char lock_path[PATH_MAX];
    int lock;
    TRY(cache_name_blob(repository, file, download.blob, download.partial));
    TRY(path_format(lock_path, "%s/%s.lock", repository->locks, file->hash));
    TRY(create(lock_path, &lock));
    enum outcome outcome = wait_for_lock(&download, lock);
    if (outcome == DONE) outcome = fetch_under_lock(&download);
    close(lock);
    return outcome;
}
