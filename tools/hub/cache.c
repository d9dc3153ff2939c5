#include "tools/hub/cache.h"

#include "base/list.h"
#include "base/stamp.h"
#include "base/text.h"
#include "base/units.h"
#include "tools/hub/choice.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* ---- Files ---- */

enum outcome cache_name_in_snapshot(const struct repository *repository, const char *commit,
                                    const struct hub_file *file, char path[PATH_MAX]) {
    return path_format(path, "%s/snapshots/%s/%s", repository->folder, commit, file->path);
}

enum outcome cache_name_blob(const struct repository *repository, const struct hub_file *file,
                             char blob[PATH_MAX], char partial[PATH_MAX]) {
    TRY(path_format(blob, "%s/blobs/%s", repository->folder, file->hash));
    return path_format(partial, "%s.incomplete", blob);
}

static bool is_whole(const char *path, const struct hub_file *file) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (uint64_t)status.st_size == file->size;
}

static bool find_in_snapshot(const struct repository *repository, const char *commit,
                             const struct hub_file *file, char path[PATH_MAX]) {
    return cache_name_in_snapshot(repository, commit, file, path) == DONE && is_whole(path, file);
}

static bool find_blob(const struct repository *repository, const struct hub_file *file,
                      char path[PATH_MAX]) {
    char partial[PATH_MAX];
    return cache_name_blob(repository, file, path, partial) == DONE && is_whole(path, file);
}

static bool find_shared(const struct repository *repository, const struct hub_file *file,
                        char path[PATH_MAX]) {
    const char *hash = file->xet_hash;
    return *hash && path_format(path, "%s/blobs/%.2s/%s", repository->cache, hash, hash) == DONE &&
           is_whole(path, file);
}

bool cache_has_in_snapshot(const struct repository *repository, const char *commit,
                           const struct hub_file *file) {
    char path[PATH_MAX];
    return find_in_snapshot(repository, commit, file, path);
}

bool cache_find(const struct repository *repository, const char *commit,
                const struct hub_file *file, char path[PATH_MAX]) {
    return find_in_snapshot(repository, commit, file, path) || find_blob(repository, file, path) ||
           find_shared(repository, file, path);
}

double cache_bytes_missing(const struct repository *repository, const struct listing *listing) {
    double missing = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct hub_file *file = &listing->files[i];
        char path[PATH_MAX], partial[PATH_MAX];
        struct stat part;
        if (cache_find(repository, listing->commit, file, path)) continue;
        bool resumes = cache_name_blob(repository, file, path, partial) == DONE &&
                       stat(partial, &part) == 0 && (uint64_t)part.st_size <= file->size;
        missing += (double)(file->size - (resumes ? part.st_size : 0));
    }
    return missing;
}

static bool hard_link(const char *existing, const char *name) {
    return linkat(AT_FDCWD, existing, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

void cache_restore_blob(const struct repository *repository, const char *commit,
                        const struct hub_file *file) {
    char path[PATH_MAX], blob[PATH_MAX];
    if (find_in_snapshot(repository, commit, file, path) && !find_blob(repository, file, blob) &&
        file_make_parents(blob) == 0)
        hard_link(path, blob);
}

/* A hard link outlasts the store's entry, so the store need not be told of it. */
bool cache_take_blob(const struct repository *repository, const struct hub_file *file) {
    char blob[PATH_MAX], shared[PATH_MAX];
    return find_blob(repository, file, blob) ||
           (find_shared(repository, file, shared) && file_make_parents(blob) == 0 &&
            hard_link(shared, blob));
}

static enum outcome name_link_target(const struct hub_file *file, char target[PATH_MAX]) {
    char deeper[PATH_MAX];
    TRY(path_format(target, "../../blobs/%s", file->hash));
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++) {
        TRY(path_format(deeper, "../%s", target));
        memcpy(target, deeper, PATH_MAX);
    }
    return DONE;
}

enum outcome cache_enter_snapshot(const struct repository *repository, const char *commit,
                                  const struct hub_file *file, bool is_new) {
    char path[PATH_MAX], target[PATH_MAX], blob[PATH_MAX], partial[PATH_MAX];
    if (find_in_snapshot(repository, commit, file, path)) return DONE; /* a link that had dangled */
    TRY(cache_name_in_snapshot(repository, commit, file, path));
    TRY(cache_name_blob(repository, file, blob, partial));
    TRY(name_link_target(file, target));
    int cause = file_make_parents(path);
    if (cause == 0) {
        unlink(path);
        if (!repository->avoids_symlinks && symlink(target, path) == 0) return DONE;
        /* A disk that has no links, such as exFAT, refuses both kinds with EPERM or ENOSYS. */
        bool lacks_links =
            repository->avoids_symlinks || errno == EPERM || errno == ENOSYS || errno == ENOTSUP;
        if (lacks_links && ((!is_new && hard_link(blob, path)) || rename(blob, path) == 0))
            return DONE;
        cause = errno;
    }
    return failed("cannot write %s: %s. HF_HOME moves the cache.", path, strerror(cause));
}

/* ---- The branch ---- */

static bool name_ref(const struct repository *repository, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s/refs/main", repository->folder) < PATH_MAX;
}

static void read_ref(const struct repository *repository, char commit[SHA1_DIGITS + 1]) {
    char path[PATH_MAX];
    *commit = '\0';
    if (name_ref(repository, path)) text_read_first_line(path, commit, SHA1_DIGITS + 1);
}

void cache_move_ref(const struct repository *repository, const char *commit) {
    char latest[SHA1_DIGITS + 1], path[PATH_MAX];
    read_ref(repository, latest);
    if (strcmp(latest, commit) == 0) return;
    int cause = name_ref(repository, path) ? file_make_parents(path) : ENAMETOOLONG;
    if (cause == 0) cause = file_replace(path, commit);
    if (cause) console_complain("warning: cannot write %s: %s.", path, strerror(cause));
}

/* ---- Models ---- */

static bool is_whole_checkpoint(struct listing *listing, const struct repository *repository) {
    const struct hub_file *file = listing_find(listing, SHARD_INDEX);
    char path[PATH_MAX], *index = NULL;
    size_t length = 0;
    if (file && (cache_name_in_snapshot(repository, listing->commit, file, path) != DONE ||
                 file_read(path, &index, &length) != DONE))
        return false;
    bool has_all = choice_keep_shards(listing, index, length);
    free(index);
    return has_all;
}

static bool choose_in_snapshot(struct listing *listing, const struct repository *repository,
                               const char *commit, const struct wish *wish) {
    listing_clear(listing);
    return listing_from_cache(listing, repository, commit) && choice_make(listing, wish) &&
           (!listing->is_checkpoint || is_whole_checkpoint(listing, repository));
}

struct snapshot {
    char commit[SHA1_DIGITS + 1];
    double written_at;
};

typedef LIST(struct snapshot) snapshot_list;

static int newest_first(const void *first, const void *second) {
    const struct snapshot *a = first, *b = second;
    return (a->written_at < b->written_at) - (a->written_at > b->written_at);
}

static snapshot_list list_snapshots(const struct repository *repository) {
    snapshot_list all = {0};
    char path[PATH_MAX];
    if (snprintf(path, PATH_MAX, "%s/snapshots", repository->folder) >= PATH_MAX) return all;
    DIR *folder = opendir(path);
    if (!folder) return all;
    int descriptor = dirfd(folder);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));) {
        struct stat status;
        if (strlen(entry->d_name) != SHA1_DIGITS ||
            fstatat(descriptor, entry->d_name, &status, 0) != 0)
            continue;
        struct snapshot snapshot = {.written_at = stamp_written_at(&status)};
        memcpy(snapshot.commit, entry->d_name, SHA1_DIGITS);
        (void)list_push(&all, snapshot);
    }
    closedir(folder);
    if (all.count > 1) qsort(all.items, all.count, sizeof *all.items, newest_first);
    return all;
}

/* Fetching another file may have moved the branch on, so other snapshots count too. */
bool cache_choose(struct listing *listing, const struct repository *repository,
                  const struct wish *wish) {
    char latest[SHA1_DIGITS + 1];
    read_ref(repository, latest);
    if (choose_in_snapshot(listing, repository, latest, wish)) return true;
    snapshot_list all = list_snapshots(repository);
    if (all.count > 0 && !*latest) memcpy(latest, all.items[0].commit, sizeof latest);
    bool found = false;
    for (size_t i = 0; i < all.count && !found; i++)
        found = choose_in_snapshot(listing, repository, all.items[i].commit, wish);
    free(all.items);
    return found || choose_in_snapshot(listing, repository, latest, wish);
}

/* ---- The disk ---- */

/* Of the disk that a folder is on, or will be: it is not made until there is something to put in
 * it. Gives 0 or an errno. */
static int examine_disk(const char *folder, struct statvfs *disk) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", folder);
    while (statvfs(*path ? path : ".", disk) != 0) {
        size_t length = strlen(path);
        if (errno != ENOENT || strlen(path_drop_last_part(path)) == length) return errno;
    }
    return 0;
}

enum outcome cache_check_room(const struct repository *repository, double bytes) {
    struct statvfs disk;
    int cause = examine_disk(repository->folder, &disk);
    if (cause)
        return failed("cannot download to %s: %s. HF_HOME moves the cache.", repository->folder,
                      strerror(cause));
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    if (bytes <= room) return DONE;
    return failed("the download needs %s, and %s has %s free. Make room, or set HF_HOME to a "
                  "folder on another disk.",
                  format_size(bytes).text, repository->folder, format_size(room).text);
}
