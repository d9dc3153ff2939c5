#include "tools/hub/hub.h"

#include "base/text.h"
#include "base/units.h"
#include "tools/hub/choice.h"
#include "tools/hub/download.h"
#include "tools/hub/preview.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct fetch {
    struct repository repository;
    const char *quant;
    struct listing listing;
    char ref[PATH_MAX];       /* refs/main */
    char snapshots[PATH_MAX]; /* the folder */
    ds4p_model **header;      /* if set, it is opened in place of a large download */
};

static enum outcome snapshot_path(const struct fetch *fetch, size_t file, char path[PATH_MAX]) {
    return path_format(path, "%s/%s/%s", fetch->snapshots, fetch->listing.commit,
                       fetch->listing.files[file].path);
}

/* ---- From the cache ---- */

static bool choose_in_snapshot(struct fetch *fetch, const char *commit) {
    listing_clear(&fetch->listing);
    return listing_from_cache(&fetch->listing, &fetch->repository, commit) &&
           choice_make(&fetch->listing, fetch->quant);
}

static void read_ref(const struct fetch *fetch, char commit[SHA1_DIGITS + 1]) {
    FILE *file = text_open(fetch->ref);
    if (!file || !fgets(commit, SHA1_DIGITS + 1, file)) *commit = '\0';
    if (file) fclose(file);
}

/* Fetching another file may have moved the branch on, so older snapshots count too. */
static bool choose_in_cache(struct fetch *fetch) {
    char latest[SHA1_DIGITS + 1];
    read_ref(fetch, latest);
    bool found = choose_in_snapshot(fetch, latest);
    DIR *folder = opendir(fetch->snapshots);
    if (!folder) return found;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = choose_in_snapshot(fetch, entry->d_name);
    closedir(folder);
    return found || choose_in_snapshot(fetch, latest); /* leaves its files, to explain with */
}

static enum outcome use_cache(struct fetch *fetch, const char *problem) {
    const char *name = fetch->repository.name;
    if (choose_in_cache(fetch)) {
        if (!fetch->repository.offline)
            console_complain("warning: using the cached copy of %s: %s", name, problem);
        return DONE;
    }
    if (fetch->listing.count == 0) return failed("cannot get %s: %s", name, problem);
    console_complain("only the cached files of %s are at hand: %s", name, problem);
    return choice_explain(&fetch->listing, name, fetch->quant);
}

/* ---- From the hub ---- */

/* Of the disk that a folder is on, or will be: it is not made until there is something to put in
 * it. Gives 0 or an errno. */
static int examine_disk(const char *folder, struct statvfs *disk) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", folder);
    char *nearest = path;
    while (statvfs(nearest, disk) != 0) {
        if (errno != ENOENT || strcmp(nearest, ".") == 0) return errno;
        nearest = dirname(nearest);
    }
    return 0;
}

static enum outcome announce(const struct fetch *fetch) {
    const struct repository *repository = &fetch->repository;
    double needed = 0;
    for (size_t i = 0; i < fetch->listing.count; i++) {
        const struct hub_file *file = &fetch->listing.files[i];
        if (!file->hash[0])
            return failed("the hub withholds the checksum of %s. If %s is gated, accept its terms "
                          "and set HF_TOKEN.",
                          file->path, repository->name);
        needed += (double)download_bytes_left(repository, file);
    }
    if (needed == 0) return DONE;

    struct statvfs disk;
    int cause = examine_disk(repository->folder, &disk);
    if (cause)
        return failed("cannot download to %s: %s. HF_HOME moves the cache.", repository->folder,
                      strerror(cause));
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    if (needed > room)
        return failed("the download needs %s, and %s has %s free. Make room, or set HF_HOME to a "
                      "folder on another disk.",
                      format_size(needed).text, repository->folder, format_size(room).text);
    TRY(preview_model(repository, &fetch->listing));
    console_note("Downloading %s (%s) to %s",
                 fetch->listing.is_checkpoint ? repository->name : fetch->listing.files[0].path,
                 format_size(needed).text, repository->folder);
    return DONE;
}

static enum outcome link_into_snapshot(const struct fetch *fetch, size_t index) {
    const struct hub_file *file = &fetch->listing.files[index];
    char link[PATH_MAX], target[PATH_MAX], deeper[PATH_MAX];
    TRY(snapshot_path(fetch, index, link));
    TRY(path_format(target, "../../blobs/%s", file->hash));
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++) {
        TRY(path_format(deeper, "../%s", target));
        memcpy(target, deeper, sizeof target);
    }
    int cause = file_make_parents(link);
    if (cause == 0 && symlink(target, link) != 0 && errno != EEXIST) cause = errno;
    return cause ? failed("cannot link %s: %s. HF_HOME moves the cache.", link, strerror(cause))
                 : DONE;
}

static enum outcome move_ref(const struct fetch *fetch) {
    char latest[SHA1_DIGITS + 1];
    read_ref(fetch, latest);
    if (strcmp(latest, fetch->listing.commit) == 0) return DONE;
    int cause = file_make_parents(fetch->ref);
    if (cause == 0) cause = file_replace(fetch->ref, fetch->listing.commit);
    return cause ? failed("cannot write %s: %s.", fetch->ref, strerror(cause)) : DONE;
}

static enum outcome use_hub(struct fetch *fetch) {
    struct listing *listing = &fetch->listing;
    if (!choice_make(listing, fetch->quant))
        return choice_explain(listing, fetch->repository.name, fetch->quant);
    if (fetch->header && preview_is_worthwhile(&fetch->repository, listing))
        return preview_open(&fetch->repository, listing, fetch->header);
    TRY(announce(fetch));
    for (size_t i = 0; i < listing->count; i++) {
        char task[64] = "Downloading";
        if (listing->count > 1)
            snprintf(task, sizeof task, "%s %zu/%zu", listing->is_checkpoint ? "File" : "Shard",
                     i + 1, listing->count);
        TRY(download_blob(&fetch->repository, listing->commit, &listing->files[i], task));
        TRY(link_into_snapshot(fetch, i));
    }
    return move_ref(fetch);
}

static enum outcome obtain(struct fetch *fetch) {
    if (fetch->repository.offline)
        return use_cache(fetch, "HF_HUB_OFFLINE is set. Unset it to download.");
    char problem[PROBLEM_BYTES];
    enum outcome outcome = listing_from_hub(&fetch->listing, &fetch->repository, problem);
    return outcome == DONE     ? use_hub(fetch)
           : outcome == FAILED ? use_cache(fetch, problem)
                               : outcome;
}

static enum outcome fetch_model(const char *name, char path[PATH_MAX], ds4p_model **header) {
    size_t length = strcspn(name, ":");
    struct fetch fetch = {.quant = name[length] && name[length + 1] ? name + length + 1 : NULL,
                          .header = header};
    TRY(repository_locate(&fetch.repository, name, length));
    TRY(path_format(fetch.ref, "%s/refs/main", fetch.repository.folder));
    TRY(path_format(fetch.snapshots, "%s/snapshots", fetch.repository.folder));
    enum outcome outcome = obtain(&fetch);
    if (outcome == DONE) outcome = snapshot_path(&fetch, 0, path);
    if (outcome == DONE && fetch.listing.is_checkpoint) *strrchr(path, '/') = '\0';
    listing_clear(&fetch.listing);
    return outcome;
}

enum outcome hub_fetch(const char *name, char path[PATH_MAX]) {
    return fetch_model(name, path, NULL);
}

enum outcome hub_open_header(const char *name, ds4p_model **model) {
    char path[PATH_MAX];
    *model = NULL;
    TRY(fetch_model(name, path, model));
    ds4p_error error;
    return *model ? DONE : outcome_of(ds4p_model_open_header(path, model, &error), &error);
}
