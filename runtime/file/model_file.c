/* Opens a GGUF file and the other shards of its model, and joins their tensors into one table. */
#include "base/error.h"

#include "base/stamp.h"
#include "base/table_shard.h"
#include "base/units.h"
#include "platform/files.h"
#include "platform/paths.h"
#include "runtime/file/checkpoint.h"
#include "runtime/file/gguf_header.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHARD_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"
enum { MAX_SHARDS = 65535 };

/* What a file says of its place in the model. A whole model is shard 0 of 1. */
struct split {
    int64_t index, count;
    int64_t tensor_count; /* in all the shards, or -1 if not stated */
};

static ds4p_status report_unopened(const char *path, const char *if_missing, ds4p_error *error) {
    if (errno == ENOENT)
        return fail(error, DS4P_BAD_FILE, "%s does not exist. %s", path, if_missing);
    return fail(error, DS4P_BAD_FILE, "cannot open %s: %s. %s", path, strerror(errno),
                errno == EMFILE ? "Raise `ulimit -n`." : "Check the path and its permissions.");
}

/* Takes over `path`, which is NULL if it could not be allocated. */
static ds4p_status open_file(char *path, const char *if_missing, struct gguf_file *file,
                             ds4p_error *error) {
    *file = (struct gguf_file){.path = path, .descriptor = -1};
    if (!path) return fail_out_of_memory(error);
    file->descriptor = file_open_promptly(path);
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return report_unopened(path, if_missing, error);
    if (!S_ISREG(status.st_mode))
        return fail(
            error, DS4P_BAD_FILE,
            "%s is not a regular file. Name a .gguf file or a checkpoint's folder, on a disk.",
            path);
    file->bytes = status.st_size;
    file->opened = status;
    return DS4P_OK;
}

static void close_file(struct gguf_file *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    free(file->path);
}

static int64_t integer_or(const struct gguf_header *header, const char *key, int64_t otherwise) {
    int64_t integer;
    const struct gguf_value *value = gguf_metadata_find(&header->metadata, key);
    return gguf_integer(value, 0, &integer) ? integer : otherwise;
}

static ds4p_status read_split(const char *path, const struct gguf_header *header,
                              struct split *split, ds4p_error *error) {
    *split = (struct split){.index = integer_or(header, "split.no", 0),
                            .count = integer_or(header, "split.count", 1),
                            .tensor_count = integer_or(header, "split.tensors.count", -1)};
    /* Merging shards leaves the keys behind, with a count of zero. */
    if (split->count == 0) *split = (struct split){.count = 1, .tensor_count = -1};
    if (split->index < 0 || split->index >= split->count || split->count > MAX_SHARDS)
        return fail(error, DS4P_BAD_FILE,
                    "%s is damaged: split.no is %" PRId64 " and split.count is %" PRId64
                    ". Download it again.",
                    path, split->index, split->count);
    return DS4P_OK;
}

/* Moves a header's tensors into the model, and the first shard's metadata too. */
static ds4p_status adopt_header(struct model_file *model_file, uint32_t file,
                                struct gguf_header *header, ds4p_error *error) {
    struct file_tensor *tensors = reallocarray(
        model_file->tensors, model_file->tensor_count + header->tensor_count + 1, sizeof *tensors);
    if (!tensors) return fail_out_of_memory(error);
    model_file->tensors = tensors;
    for (size_t i = 0; i < header->tensor_count; i++) {
        header->tensors[i].file = file;
        tensors[model_file->tensor_count++] = header->tensors[i];
    }
    header->tensor_count = 0;
    if (file == 0) {
        *model_file->metadata = header->metadata;
        header->metadata = (struct gguf_metadata){0};
    }
    return DS4P_OK;
}

/* Reads an open file's place in its model, and adds its contents to `model_file` if it is shard
 * `index`.
 */
static ds4p_status read_file(struct model_file *model_file, uint32_t index, struct split *split,
                             ds4p_error *error) {
    struct gguf_file *file = &model_file->files[index];
    struct gguf_header header = {.may_be_cut = model_file->may_be_cut};
    ds4p_status status = gguf_header_read(file, &header, error);
    file->missing_bytes = header.missing_bytes;
    if (status == DS4P_OK) status = read_split(file->path, &header, split, error);
    if (status == DS4P_OK && split->index == index)
        status = adopt_header(model_file, index, &header, error);
    gguf_header_free(&header);
    return status;
}

ds4p_status model_file_add_shard(struct model_file *model_file, char *path, const char *if_missing,
                                 ds4p_error *error) {
    struct gguf_file *files =
        reallocarray(model_file->files, model_file->file_count + 1, sizeof *files);
    if (!files) {
        free(path);
        return fail_out_of_memory(error);
    }
    model_file->files = files;
    return open_file(path, if_missing, &files[model_file->file_count++], error);
}

static ds4p_status add_file(struct model_file *model_file, char *path, const char *if_missing,
                            struct split *split, ds4p_error *error) {
    TRY(model_file_add_shard(model_file, path, if_missing, error));
    return read_file(model_file, model_file->file_count - 1, split, error);
}

/* How much of a shard's path the other shards share. */
static ds4p_status find_prefix(const char *path, const struct split *split, int *prefix,
                               ds4p_error *error) {
    char suffix[64];
    int length = snprintf(suffix, sizeof suffix, SHARD_SUFFIX, split->index + 1, split->count);
    *prefix = (int)strlen(path) - length;
    if (*prefix >= 0 && strcmp(path + *prefix, suffix) == 0) return DS4P_OK;
    if (strcmp(path_last_part(path), TABLE_SHARD_NAME) == 0)
        return fail(error, DS4P_BAD_FILE,
                    "%s holds only Engram tables. Name the model's first shard, and this file will "
                    "be found.",
                    path);
    return fail(error, DS4P_BAD_FILE,
                "%s is shard %" PRId64 " of %" PRId64 ", but its name does not end in %s, so the "
                "others cannot be found. Give the shards their original names.",
                path, split->index + 1, split->count, suffix);
}

/* Takes over `path`, the usual name of that shard. Gives NULL if memory ran out. */
static char *find_table_shard(char *path) {
    static const char *const places[] = {"", "../"};
    for (size_t i = 0; i < sizeof places / sizeof *places && access(path, F_OK) != 0; i++) {
        char *table;
        int folder = (int)(path_last_part(path) - path);
        if (asprintf(&table, "%.*s%s" TABLE_SHARD_NAME, folder, path, places[i]) < 0) table = NULL;
        if (!table || access(table, F_OK) == 0) {
            free(path);
            return table;
        }
        free(table);
    }
    return path;
}

static ds4p_status add_shard(struct model_file *model_file, const char *named,
                             const struct split *model, ds4p_error *error) {
    int64_t index = model_file->file_count;
    int prefix;
    TRY(find_prefix(named, model, &prefix, error));
    char *path, if_missing[256];
    if (asprintf(&path, "%.*s" SHARD_SUFFIX, prefix, named, index + 1, model->count) < 0)
        return fail_out_of_memory(error);
    const struct gguf_value *architecture = model_file_value(model_file, "general.architecture");
    const char *name = gguf_string(architecture, 0, NULL);
    bool may_be_table = index + 1 == TABLE_SHARD_NUMBER && model->count == TABLE_SHARD_NUMBER &&
                        name && strcmp(name, "deepseek41") == 0;
    if (may_be_table) path = find_table_shard(path);
    snprintf(if_missing, sizeof if_missing,
             "The model is split into %" PRId64 " shards. Download them all into one folder.%s",
             model->count,
             may_be_table ? " ISTA calls this one " TABLE_SHARD_NAME
                            ", which may also lie in the folder above."
                          : "");
    struct split split;
    TRY(add_file(model_file, path, if_missing, &split, error));
    if (split.index != index || split.count != model->count)
        return fail(error, DS4P_BAD_FILE,
                    "%s is really shard %" PRId64 " of %" PRId64 ". Download this shard again.",
                    path, split.index + 1, split.count);
    if (split.tensor_count != model->tensor_count)
        return fail(error, DS4P_BAD_FILE,
                    "%s belongs to a model of %" PRId64 " tensors, and %s to one of %" PRId64
                    ". Download all the shards from one place.",
                    path, split.tensor_count, named, model->tensor_count);
    return DS4P_OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct file_tensor *)left)->name,
                  ((const struct file_tensor *)right)->name);
}

static ds4p_status sort_tensors(struct model_file *model_file, ds4p_error *error) {
    if (model_file->tensor_count == 0) return DS4P_OK;
    qsort(model_file->tensors, model_file->tensor_count, sizeof *model_file->tensors,
          compare_names);
    for (size_t i = 1; i < model_file->tensor_count; i++) {
        const struct file_tensor *first = &model_file->tensors[i - 1], *second = first + 1;
        if (compare_names(first, second) != 0) continue;
        if (first->file == second->file)
            return fail(error, DS4P_BAD_FILE,
                        "%s is damaged: the tensor %.99s occurs twice. Download it again.",
                        model_file->files[first->file].path, first->name);
        return fail(
            error, DS4P_BAD_FILE,
            "the tensor %.99s is in both %s and %s. Download all the shards from one place.",
            first->name, model_file->files[first->file].path, model_file->files[second->file].path);
    }
    return DS4P_OK;
}

/* A link under another name leads to the shards beside its target. A link that keeps the shard's
 * name, as in a download cache, has the others beside itself. */
static ds4p_status add_other_shards(struct model_file *model_file, const char *path,
                                    const struct split *split, ds4p_error *error) {
    char target[PATH_MAX];
    int prefix;
    if (find_prefix(path, split, &prefix, NULL) != DS4P_OK && realpath(path, target) &&
        find_prefix(target, split, &prefix, NULL) == DS4P_OK)
        path = target;
    while (model_file->file_count < split->count) TRY(add_shard(model_file, path, split, error));
    return DS4P_OK;
}

static ds4p_status load(struct model_file *model_file, const char *path, ds4p_error *error) {
    if (!(model_file->metadata = calloc(1, sizeof *model_file->metadata)))
        return fail_out_of_memory(error);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        TRY(checkpoint_load(model_file, path, error));
        return sort_tensors(model_file, error);
    }
    struct split split;
    TRY(add_file(model_file, strdup(path), "Check the path, or download a model with -hf.", &split,
                 error));
    /* A later shard served only to name the others, and is opened again in its turn. */
    if (split.index != 0) close_file(&model_file->files[--model_file->file_count]);
    TRY(add_other_shards(model_file, path, &split, error));
    if (split.tensor_count >= 0 && (size_t)split.tensor_count != model_file->tensor_count)
        return fail(error, DS4P_BAD_FILE,
                    "the shards of %s hold %zu tensor%s, where there should be %" PRId64
                    ". Download all the shards from one place.",
                    path, model_file->tensor_count, plural(model_file->tensor_count),
                    split.tensor_count);
    return sort_tensors(model_file, error);
}

static ds4p_status open_gguf(const char *path, bool may_be_cut, struct model_file **model_file,
                             ds4p_error *error) {
    if (!(*model_file = calloc(1, sizeof **model_file))) return fail_out_of_memory(error);
    (*model_file)->may_be_cut = may_be_cut;
    ds4p_status status = load(*model_file, path, error);
    if (status != DS4P_OK) {
        model_file_close(*model_file);
        *model_file = NULL;
    }
    return status;
}

ds4p_status model_file_open(const char *path, struct model_file **model_file, ds4p_error *error) {
    return open_gguf(path, false, model_file, error);
}

ds4p_status model_file_open_header(const char *path, struct model_file **model_file,
                                   ds4p_error *error) {
    return open_gguf(path, true, model_file, error);
}

void model_file_keep_first(struct model_file *model_file, uint32_t files, size_t tensors) {
    while (model_file->file_count > files) close_file(&model_file->files[--model_file->file_count]);
    while (model_file->tensor_count > tensors) {
        struct file_tensor *last = &model_file->tensors[--model_file->tensor_count];
        free(last->name);
        free(last->matrices);
    }
}

void model_file_close(struct model_file *model_file) {
    if (!model_file) return;
    model_file_keep_first(model_file, model_file->first_file ? model_file->file_count : 0, 0);
    free(model_file->folder);
    if (model_file->metadata) gguf_metadata_free(model_file->metadata);
    free(model_file->metadata);
    free(model_file->tensors);
    if (!model_file->first_file) free(model_file->files);
    free(model_file);
}

ds4p_status model_file_attach(struct model_file *host, struct model_file *guest,
                              ds4p_error *error) {
    struct gguf_file *files =
        reallocarray(host->files, host->file_count + guest->file_count, sizeof *files);
    if (!files) return fail_out_of_memory(error);
    memcpy(files + host->file_count, guest->files, guest->file_count * sizeof *files);
    free(guest->files);
    for (size_t i = 0; i < guest->tensor_count; i++) guest->tensors[i].file += host->file_count;
    guest->first_file = host->file_count;
    guest->files = host->files = files;
    guest->file_count = host->file_count += guest->file_count;
    return DS4P_OK;
}

ds4p_status model_file_check_paths(const struct model_file *model_file, ds4p_error *error) {
    for (const struct gguf_file *file = model_file->files;
         file < model_file->files + model_file->file_count; file++)
        TRY(stamp_check_unreplaced(&file->opened, file->path, error));
    return DS4P_OK;
}

bool model_file_has_block(const struct model_file *model_file, uint32_t block) {
    char prefix[24];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "blk.%u.", block);
    for (size_t i = 0; i < model_file->tensor_count; i++)
        if (strncmp(model_file->tensors[i].name, prefix, length) == 0) return true;
    return false;
}

const struct file_tensor *model_file_tensor(const struct model_file *model_file, const char *name) {
    const struct file_tensor wanted = {.name = (char *)name};
    return bsearch(&wanted, model_file->tensors, model_file->tensor_count, sizeof wanted,
                   compare_names);
}

ds4p_status model_file_read(const struct model_file *model_file, const struct file_tensor *tensor,
                            uint64_t offset, size_t bytes, void *to, ds4p_error *error) {
    if (offset > tensor->bytes || bytes > tensor->bytes - offset)
        return fail(error, DS4P_INVALID,
                    "cannot read %zu byte%s at %" PRIu64 " of %.99s, which has %" PRIu64 ".", bytes,
                    plural(bytes), offset, tensor->name, tensor->bytes);
    const struct gguf_file *file = &model_file->files[tensor->file];
    TRY(gguf_file_read(file, tensor->offset + offset, bytes, to, error));
    return stamp_check_unwritten(&file->opened, file->descriptor, file->path, error);
}
