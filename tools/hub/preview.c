/* The engine itself judges the model. It is shown files that have the real ones' names and first
 * bytes, which is all that opening a model reads. */
#include "tools/hub/preview.h"

#include "base/bounds.h"
#include "base/units.h"
#include "platform/paths.h"
#include "tools/hub/cache.h"
#include "tools/hub/remote_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Guesses, which grow until the header ends. The first shard's holds the vocabulary, at some 60
     * bytes a token. */
    FIRST_HEADER_BYTES = 16 << 20,
    LATER_HEADER_BYTES = 1 << 20,
    HEADER_GROWTH = 4,
    /* More than the engine takes. */
    LARGEST_JSON_BYTES = 97 << 20,
};

struct preview {
    struct client *client;
    const struct listing *listing;
    char folder[PATH_MAX];
    ds4p_model *model;
    ds4p_model *target; /* the model that it is to draft for, or NULL */
    ds4p_error error;   /* after FAILED: its status is DS4P_OK if the failure has been printed */
};

/* ---- Stand-ins ---- */

struct stand_in {
    int fd, write_errno;
    bool is_safetensors; /* whose first bytes say how long its header is */
};

static enum outcome stand_in_path(const struct preview *preview, size_t index,
                                  char path[PATH_MAX]) {
    return path_format(path, "%s/%s", preview->folder,
                       path_name(preview->listing->files[index].path));
}

static enum outcome fail_locally(struct preview *preview, int cause) {
    preview->error.status = DS4P_IO;
    snprintf(preview->error.message, sizeof preview->error.message,
             "cannot keep the model's headers in %.800s: %s. TMPDIR names another folder.",
             preview->folder, strerror(cause));
    return FAILED;
}

static bool on_bytes(struct remote_read *read, const char *bytes, size_t length) {
    struct stand_in *copy = read->user;
    if ((copy->write_errno = file_write_all(copy->fd, bytes, length))) return false;
    uint64_t header;
    if (copy->is_safetensors && pread(copy->fd, &header, sizeof header, 0) == sizeof header)
        read->wanted =
            smaller(read->wanted, sizeof header + (header < LARGEST_JSON_BYTES ? header : 0));
    return true;
}

/* Brings a stand-in from `have` bytes to `wanted`, or as near as the file and its header go. */
static enum outcome extend(struct preview *preview, size_t index, uint64_t have, uint64_t wanted) {
    const struct hub_file *file = &preview->listing->files[index];
    char path[PATH_MAX];
    TRY(stand_in_path(preview, index, path));
    struct stand_in copy = {
        .fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600),
        .is_safetensors = path_is_safetensors(file->path)};
    if (copy.fd < 0) return fail_locally(preview, errno);
    struct remote_read read = {
        .have = have, .wanted = smaller(wanted, file->size), .on_bytes = on_bytes, .user = &copy};
    enum outcome outcome = remote_file_read(preview->client, preview->listing->commit, file, &read);
    close(copy.fd);
    if (outcome != FAILED) return outcome;
    if (copy.write_errno) return fail_locally(preview, copy.write_errno);
    return failed("cannot download the header of %s: %s. %s", file->path, read.trouble.cause,
                  read.trouble.advice);
}

/* A file that is cached stands for itself. */
static enum outcome make_stand_in(struct preview *preview, size_t index) {
    const struct listing *listing = preview->listing;
    char path[PATH_MAX], cached[PATH_MAX], target[PATH_MAX];
    TRY(stand_in_path(preview, index, path));
    if (cache_find(preview->client->repository, listing->commit, &listing->files[index], cached) &&
        realpath(cached, target) && symlink(target, path) == 0)
        return DONE;
    return extend(preview, index, 0,
                  listing->is_checkpoint ? LARGEST_JSON_BYTES
                  : index == 0           ? FIRST_HEADER_BYTES
                                         : LATER_HEADER_BYTES);
}

/* ---- Opening them ---- */

/* The user knows the files by the hub's names. */
static void hide_folder(const struct preview *preview, ds4p_error *error) {
    for (char *at = error->message; (at = strstr(at, preview->folder));) {
        char rest[sizeof error->message];
        snprintf(rest, sizeof rest, "%s", at + strlen(preview->folder));
        const char *name = *rest == '/' ? "" : preview->client->repository->name;
        size_t room = sizeof error->message - (at - error->message);
        if (snprintf(at, room, "%s%s", name, rest + (*rest == '/')) >= (int)room) return;
        at += strlen(name);
    }
}

static ds4p_status open_stand_ins(struct preview *preview, const char *path, ds4p_error *error) {
    ds4p_status status = ds4p_model_open_header(path, &preview->model, error);
    if (status != DS4P_OK) hide_folder(preview, error);
    return status;
}

/* Whether all that the engine objects to is that a guess at a header's length fell short. */
static bool find_cut_header(const struct preview *preview, const ds4p_error *error, size_t *index,
                            uint64_t *have) {
    if (!strstr(error->message, "ends inside its header")) return false;
    for (*index = 0; *index < preview->listing->count; ++*index) {
        const struct hub_file *file = &preview->listing->files[*index];
        char path[PATH_MAX];
        struct stat status;
        if (strncmp(error->message, path_name(file->path), strlen(path_name(file->path))) != 0)
            continue;
        if (stand_in_path(preview, *index, path) != DONE || stat(path, &status) != 0) return false;
        *have = status.st_size;
        return *have < file->size;
    }
    return false;
}

static enum outcome refuse(struct preview *preview, const ds4p_error *error) {
    preview->error = *error;
    return FAILED;
}

static enum outcome open_in_folder(struct preview *preview) {
    const struct listing *listing = preview->listing;
    ds4p_error error;
    for (size_t i = 0; i < listing->count; i++) {
        TRY(make_stand_in(preview, i));
        /* config.json alone may rule a checkpoint out. */
        if (i == 0 && listing->is_checkpoint &&
            open_stand_ins(preview, preview->folder, &error) == DS4P_UNSUPPORTED)
            return refuse(preview, &error);
    }
    char first[PATH_MAX];
    TRY(stand_in_path(preview, 0, first));
    const char *path = listing->is_checkpoint ? preview->folder : first;
    size_t index;
    uint64_t have;
    ds4p_status status;
    while ((status = open_stand_ins(preview, path, &error)) != DS4P_OK &&
           find_cut_header(preview, &error, &index, &have))
        TRY(extend(preview, index, have, have * HEADER_GROWTH));
    /* A draft head is refused as a model, but only once its header is whole. */
    if (preview->target) {
        status = ds4p_model_add_drafter(preview->target, path, &error);
        if (status != DS4P_OK) hide_folder(preview, &error);
    }
    return status == DS4P_OK ? DONE : refuse(preview, &error);
}

/* A checkpoint is called after its folder, so that has the repository's name. */
static enum outcome open_under(struct preview *preview, const char *parent) {
    char path[PATH_MAX];
    TRY(path_format(preview->folder, "%s%s", parent,
                    strchr(preview->client->repository->name, '/')));
    if (mkdir(preview->folder, 0700) != 0) return fail_locally(preview, errno);
    enum outcome outcome = open_in_folder(preview);
    for (size_t i = 0; i < preview->listing->count; i++)
        if (stand_in_path(preview, i, path) == DONE) unlink(path);
    rmdir(preview->folder);
    return outcome;
}

static enum outcome open_remote(struct preview *preview) {
    char parent[PATH_MAX];
    TRY(path_format(preview->folder, "%s", folder_for_temporaries()));
    TRY(path_format(parent, "%s/ds4-pager-XXXXXX", preview->folder));
    if (!mkdtemp(parent)) return fail_locally(preview, errno);
    enum outcome outcome = open_under(preview, parent);
    rmdir(parent);
    return outcome;
}

/* ---- The verdict ---- */

/* The engine's advice on a bad file, to download it again, is of no use for the hub's own. */
static void replace_advice(ds4p_error *error) {
    if (error->status != DS4P_BAD_FILE) return;
    char *last = NULL;
    for (char *at = error->message; (at = strstr(at, ". ")); at++) last = at + 1;
    if (last && strcasestr(last, "download"))
        snprintf(last, sizeof error->message - (last - error->message),
                 " Choose another file or repository.");
}

enum outcome preview_open(struct client *client, const struct listing *listing,
                          ds4p_model **model) {
    struct preview preview = {.client = client, .listing = listing, .target = *model};
    enum outcome outcome = open_remote(&preview);
    if (preview.target)
        ds4p_model_close(preview.model);
    else
        *model = preview.model;
    if (preview.error.status == DS4P_OK) return outcome;
    replace_advice(&preview.error);
    return failed("%s", preview.error.message);
}

/* An upload that was cut short has a sound header. */
static enum outcome check_size(const struct preview *preview) {
    const struct listing *listing = preview->listing;
    double listed = 0, needed = (double)ds4p_model_describe(preview->model)->file_bytes;
    for (size_t i = 0; i < listing->count; i++)
        if (path_is_weights(listing->files[i].path)) listed += (double)listing->files[i].size;
    if (listed >= needed) return DONE;
    return failed("%s is truncated on the hub: its tensors take %s, of which %s is missing. Choose "
                  "another file or repository. It was not downloaded.",
                  listing->is_checkpoint ? preview->client->repository->name
                                         : listing->files[0].path,
                  format_size(needed).text, format_size(needed - listed).text);
}

enum outcome preview_check(struct client *client, const struct listing *listing,
                           const char *drafts_for) {
    struct preview preview = {.client = client, .listing = listing};
    ds4p_error error;
    if (drafts_for)
        TRY(outcome_of(ds4p_model_open_header(drafts_for, &preview.target, &error), &error));
    enum outcome outcome = open_remote(&preview);
    if (outcome == DONE && preview.model) outcome = check_size(&preview);
    ds4p_model_close(preview.target);
    ds4p_model_close(preview.model);
    ds4p_status status = preview.error.status;
    if (status == DS4P_OK) return outcome;
    if (status == DS4P_IO || status == DS4P_NO_MEMORY) {
        console_complain("warning: the model was not checked: %s", preview.error.message);
        return DONE;
    }
    replace_advice(&preview.error);
    return failed("%s It was not downloaded.", preview.error.message);
}
