/* Lists the tensors of a checkpoint's shards. A shard is the length of its header, the header in
 * JSON, and then the data. */
#include "base/units.h"
#include "platform/paths.h"
#include "runtime/file/checkpoint/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEADER_BYTES = 32 << 20, MAX_TENSORS = 1 << 21, MAX_SHARDS = 65535 };
static const uint64_t MAX_DATA_BYTES = UINT64_C(1) << 44;
static const char INDEX[] = "model.safetensors.index.json";

static const struct dtype {
    const char *name;
    enum number_format format;
    uint32_t bytes;
} DTYPES[] = {{"F32", NUMBER_F32, 4},      {"F16", NUMBER_F16, 2},      {"BF16", NUMBER_BF16, 2},
              {"F8_E4M3", NUMBER_E4M3, 1}, {"F8_E8M0", NUMBER_E8M0, 1}, {"U8", NUMBER_NONE, 1}};

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Vision towers, and scales for rounding activations as we do not. */
static bool is_skipped(const struct reader *reader, const char *name) {
    static const char *const ends[] = {
        ".input_scale", ".input_global_scale", ".activation_scale", ".k_scale",
        ".v_scale",     ".kv_scale",           ".inv_freq"};
    const char *end = strrchr(name, '.');
    for (size_t i = 0; end && i < sizeof ends / sizeof *ends; i++)
        if (strcmp(end, ends[i]) == 0) return true;
    return starts_with(name, "model.visual.") ||
           starts_with(name, HEAD_PREFIX) != reader->reads_head;
}

static bool read_shape(const json_t *shape, struct stored *tensor) {
    size_t dimensions = json_array_size(shape);
    if (!json_is_array(shape) || dimensions > STORED_MAX_DIMENSIONS) return false;
    tensor->dimensions = (uint32_t)dimensions;
    tensor->count = 1;
    for (size_t i = 0; i < STORED_MAX_DIMENSIONS; i++) {
        uint64_t *size = &tensor->shape[i];
        *size = 1;
        if (i < dimensions &&
            !whole_number(json_array_get(shape, i), MAX_DATA_BYTES / tensor->count, size))
            return false;
        if (*size == 0) return false;
        tensor->count *= *size;
    }
    return true;
}

static ds4p_status check_end(struct reader *reader, struct gguf_file *file, const char *name,
                             uint64_t end) {
    if (end <= file->bytes + file->missing_bytes) return DS4P_OK;
    if (reader->file->may_be_cut) {
        file->missing_bytes = end - file->bytes;
        return DS4P_OK;
    }
    return fail(reader->error, DS4P_BAD_FILE,
                "%s is truncated: %s ends at %s, and the file lacks %s of that. Download it again.",
                file->path, gguf_printable(name).text, format_size(end).text,
                format_size(end - file->bytes).text);
}

static ds4p_status add_tensor(struct reader *reader, const char *name, const json_t *entry,
                              uint32_t file, uint64_t data_start) {
    const struct dtype *dtype = DTYPES;
    while (!member_is(entry, "dtype", dtype->name))
        if (++dtype == DTYPES + sizeof DTYPES / sizeof *DTYPES)
            return refuse(reader, DS4P_UNSUPPORTED,
                          "%s has the type \"%s\", which is not supported. " SUPPORTED_WEIGHTS,
                          gguf_printable(name).text,
                          gguf_printable(member_text_or_empty(entry, "dtype")).text);
    struct stored tensor = {.format = dtype->format};
    const json_t *offsets = member(entry, "data_offsets");
    uint64_t begin, end;
    if (!read_shape(member(entry, "shape"), &tensor) ||
        !whole_number(json_array_get(offsets, 0), MAX_DATA_BYTES, &begin) ||
        !whole_number(json_array_get(offsets, 1), MAX_DATA_BYTES, &end) ||
        end != begin + tensor.count * dtype->bytes)
        return refuse_damaged(reader, "the shape and the offsets of %s do not fit",
                              gguf_printable(name).text);
    TRY(check_end(reader, &reader->file->files[file], name, data_start + end));
    tensor.range = (ds4p_range){.file = file, .offset = data_start + begin, .bytes = end - begin};

    static const char nested[] = "model.language_model.";
    bool is_nested = starts_with(name, nested);
    if (asprintf(&tensor.name, "%s%s", is_nested ? "model." : "",
                 name + (is_nested ? strlen(nested) : 0)) < 0)
        return fail_out_of_memory(reader->error);
    reader->stored[reader->stored_count++] = tensor;
    return DS4P_OK;
}

static ds4p_status add_tensors(struct reader *reader, json_t *header, uint32_t file,
                               uint64_t data_start) {
    size_t most = reader->stored_count + json_object_size(header);
    if (most > MAX_TENSORS)
        return refuse_damaged(reader, "it has more than %d tensors", MAX_TENSORS);
    struct stored *stored = reallocarray(reader->stored, most + 1, sizeof *stored);
    if (!stored) return fail_out_of_memory(reader->error);
    reader->stored = stored;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") != 0 && !is_skipped(reader, name))
            TRY(add_tensor(reader, name, entry, file, data_start));
    }
    return DS4P_OK;
}

/* A head may lie in a shard that is open already. */
static ds4p_status open_shard(struct reader *reader, const char *name, uint32_t *index) {
    struct model_file *model_file = reader->file;
    char *path;
    if (asprintf(&path, "%s/%s", model_file->folder, name) < 0)
        return fail_out_of_memory(reader->error);
    *index = reader->reads_head ? 0 : model_file->file_count;
    while (*index < model_file->file_count && strcmp(model_file->files[*index].path, path) != 0)
        ++*index;
    if (*index == model_file->file_count)
        return model_file_add_shard(
            model_file, path, "Download all of the checkpoint's safetensors files into one folder.",
            reader->error);
    free(path);
    return DS4P_OK;
}

static ds4p_status read_shard(struct reader *reader, const char *name) {
    uint32_t index;
    TRY(open_shard(reader, name, &index));
    const struct gguf_file *file = &reader->file->files[index];
    uint64_t length = 0;
    if (file->bytes >= sizeof length)
        TRY(gguf_file_read(file, 0, sizeof length, &length, reader->error));
    if (length == 0 || length > MAX_HEADER_BYTES || length > file->bytes - sizeof length)
        return fail(
            reader->error, DS4P_BAD_FILE, "%s (%s) %s", file->path, format_size(file->bytes).text,
            memcmp(&length, "version ", sizeof length) == 0
                ? "is a Git LFS pointer, not the model. Run `git lfs pull`, or download the model "
                  "with -hf."
                : "does not start with a safetensors header of at most 32 MiB. Download it again.");
    char *text = malloc(length);
    if (!text) return fail_out_of_memory(reader->error);
    json_t *header = NULL;
    ds4p_status status = gguf_file_read(file, sizeof length, length, text, reader->error);
    if (status == DS4P_OK) status = parse_object(reader, name, text, length, &header);
    free(text);
    if (status == DS4P_OK) status = add_tensors(reader, header, index, sizeof length + length);
    json_decref(header);
    return status;
}

/* `seen` gathers the shards' names. */
static ds4p_status read_indexed_shards(struct reader *reader, json_t *places, json_t *seen) {
    const char *tensor;
    json_t *place;
    json_object_foreach(places, tensor, place) {
        const char *name = member_text_or_empty(places, tensor);
        if (is_skipped(reader, tensor) || json_object_get(seen, name)) continue;
        if (!*name || path_last_part(name) != name ||
            strcmp(name, gguf_printable(name).text) != 0 || json_object_size(seen) == MAX_SHARDS)
            return refuse_damaged(reader, "%s names \"%s\", which cannot be a shard in this folder",
                                  INDEX, gguf_printable(name).text);
        if (json_object_set(seen, name, place) != 0) return fail_out_of_memory(reader->error);
        TRY(read_shard(reader, name));
    }
    return DS4P_OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct stored *)left)->name, ((const struct stored *)right)->name);
}

ds4p_status read_safetensors(struct reader *reader) {
    json_t *index;
    TRY(read_object(reader, INDEX, &index));
    json_t *seen = json_object();
    ds4p_status status = index ? read_indexed_shards(reader, member(index, "weight_map"), seen)
                               : read_shard(reader, "model.safetensors");
    json_decref(seen);
    json_decref(index);
    TRY(status);
    if (reader->stored_count == 0) return refuse_damaged(reader, "it has no %s", "tensors");
    qsort(reader->stored, reader->stored_count, sizeof *reader->stored, compare_names);
    for (size_t i = 1; i < reader->stored_count; i++)
        if (compare_names(&reader->stored[i - 1], &reader->stored[i]) == 0)
            return refuse_damaged(reader, "%s occurs twice",
                                  gguf_printable(reader->stored[i].name).text);
    return DS4P_OK;
}

const struct stored *take_stored(struct reader *reader, const char *stem, const char *suffix) {
    char name[2 * TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    struct stored *found = bsearch(&(struct stored){.name = name}, reader->stored,
                                   reader->stored_count, sizeof *found, compare_names);
    if (found) found->used = true;
    return found;
}
