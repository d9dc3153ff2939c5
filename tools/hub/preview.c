/* The engine itself judges the model. It is shown files that have the real ones' names and first
 * bytes, which is all that opening a model reads. */
#include "tools/hub/preview.h"

#include "tools/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* The first shard's header holds the vocabulary, at some 60 bytes a token. */
    FIRST_HEADER_BYTES = 24 << 20,
    LATER_HEADER_BYTES = 1 << 20,
    LARGEST_JSON_BYTES = 96 << 20,
    LARGE_DOWNLOAD_BYTES = 2 * FIRST_HEADER_BYTES,
};

struct stand_in {
    int fd;
    uint64_t have, wanted;
    bool is_safetensors; /* whose first bytes say how long its header is */
};

static enum outcome stand_in_path(const char *folder, const struct hub_file *file,
                                  char path[PATH_MAX]) {
    const char *slash = strrchr(file->path, '/');
    return path_format(path, "%s/%s", folder, slash ? slash + 1 : file->path);
}

static bool on_bytes(void *user, uint64_t offset, const char *bytes, size_t length) {
    struct stand_in *copy = user;
    if (file_write_all(copy->fd, bytes, length) != 0) return false;
    copy->have = offset + length;
    uint64_t header;
    if (copy->is_safetensors && pread(copy->fd, &header, sizeof header, 0) == sizeof header &&
        header < copy->wanted - sizeof header)
        copy->wanted = sizeof header + header;
    return copy->have < copy->wanted;
}

static enum outcome make_stand_in(const struct repository *repository,
                                  const struct listing *listing, size_t index, const char *folder) {
    const struct hub_file *file = &listing->files[index];
    char path[PATH_MAX], target[PATH_MAX];
    TRY(stand_in_path(folder, file, path));
    TRY(download_target(repository, listing->commit, file, target));
    uint64_t header = listing->is_checkpoint ? LARGEST_JSON_BYTES
                      : index == 0           ? FIRST_HEADER_BYTES
                                             : LATER_HEADER_BYTES;
    struct stand_in copy = {.fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                            .wanted = file->size < header ? file->size : header,
                            .is_safetensors = path_is_safetensors(file->path)};
    if (copy.fd < 0) return FAILED;
    struct http_request request = {.target = target, .on_bytes = on_bytes, .user = &copy};
    enum outcome outcome = http_get(repository, &request);
    if (outcome != INTERRUPTED) outcome = copy.have >= copy.wanted ? DONE : FAILED;
    close(copy.fd);
    return outcome;
}

static ds4p_status open_stand_in(const char *folder, const char *path, const char *repository,
                                 ds4p_model **model, ds4p_error *error) {
    ds4p_error cause;
    if (ds4p_model_open_header(path, model, &cause) == DS4P_OK) return DS4P_OK;
    *error = cause;
    if (strncmp(cause.message, folder, strlen(folder)) != 0) return cause.status;
    const char *rest = cause.message + strlen(folder);
    snprintf(error->message, sizeof error->message, "%.200s%.800s", *rest == '/' ? "" : repository,
             rest + (*rest == '/'));
    return cause.status;
}

/* FAILED, with nothing printed, unless the model was opened. `error` then says why not. */
static enum outcome open_in(const struct repository *repository, const struct listing *listing,
                            const char *folder, ds4p_model **model, ds4p_error *error) {
    for (size_t i = 0; i < listing->count; i++) {
        *error = (ds4p_error){.status = DS4P_IO};
        snprintf(error->message, sizeof error->message,
                 "cannot check the header of %.900s before downloading it.",
                 listing->files[i].path);
        TRY(make_stand_in(repository, listing, i, folder));
        /* config.json alone may rule a checkpoint out. */
        if (i == 0 && listing->is_checkpoint &&
            open_stand_in(folder, folder, repository->name, model, error) == DS4P_UNSUPPORTED)
            return FAILED;
    }
    char path[PATH_MAX];
    TRY(stand_in_path(folder, &listing->files[0], path));
    const char *named = listing->is_checkpoint ? folder : path;
    return open_stand_in(folder, named, repository->name, model, error) == DS4P_OK ? DONE : FAILED;
}

static enum outcome open_remote(const struct repository *repository, const struct listing *listing,
                                ds4p_model **model, ds4p_error *error) {
    const char *temporary = environment("TMPDIR");
    char folder[PATH_MAX], path[PATH_MAX];
    *error = (ds4p_error){.status = DS4P_IO};
    snprintf(folder, sizeof folder, "%s/ds4-pager-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) {
        snprintf(error->message, sizeof error->message,
                 "cannot check the model before downloading it: %.800s: %s.", folder,
                 strerror(errno));
        return FAILED;
    }
    enum outcome outcome = open_in(repository, listing, folder, model, error);
    for (size_t i = 0; i < listing->count; i++)
        if (stand_in_path(folder, &listing->files[i], path) == DONE) unlink(path);
    rmdir(folder);
    return outcome;
}

bool preview_is_worthwhile(const struct repository *repository, const struct listing *listing) {
    double left = 0;
    for (size_t i = 0; i < listing->count; i++)
        left += (double)download_bytes_left(repository, &listing->files[i]);
    return left >= LARGE_DOWNLOAD_BYTES;
}

enum outcome preview_open(const struct repository *repository, const struct listing *listing,
                          ds4p_model **model) {
    ds4p_error error;
    enum outcome outcome = open_remote(repository, listing, model, &error);
    return outcome == FAILED ? failed("%s", error.message) : outcome;
}

enum outcome preview_model(const struct repository *repository, const struct listing *listing) {
    if (!preview_is_worthwhile(repository, listing)) return DONE;
    ds4p_model *model = NULL;
    ds4p_error error;
    enum outcome outcome = open_remote(repository, listing, &model, &error);
    ds4p_model_close(model);
    if (outcome != FAILED) return outcome;
    if (error.status == DS4P_UNSUPPORTED) return failed("%s It was not downloaded.", error.message);
    if (error.status == DS4P_IO) console_complain("warning: %s", error.message);
    return DONE;
}
