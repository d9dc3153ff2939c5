/* Parses the header of one GGUF file. Nothing in it is trusted: each count is checked against the
 * bytes that remain before anything is allocated for it. */
#include "runtime/file/gguf_header.h"
#include "base/error.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are read as they are stored");

enum {
    MAGIC_AND_VERSION_BYTES = 8,
    DEFAULT_ALIGNMENT = 32,
    /* Real headers have a few MiB. Without a limit, a damaged count in a large file could ask for
     * all the memory there is. */
    MAX_HEADER_BYTES = 256 << 20,
    MAX_NAME_BYTES = 65535,
    MIN_VALUE_BYTES = 13,
    MIN_TENSOR_BYTES = 24,
};

static const uint8_t kind_bytes[GGUF_KIND_COUNT] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4,
    [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_U64] = 8,  [GGUF_I64] = 8, [GGUF_F64] = 8,
};

struct reader {
    const struct gguf_file *file;
    ds4p_error *error;
    uint64_t position;
    uint64_t buffer_start, buffer_end; /* the part of the file that `buffer` holds */
    char buffer[32 << 10];
};

#define damaged(reader, ...) fail_damaged((reader)->file, (reader)->error, __VA_ARGS__)

/* Checks that the header has room for `count` more things of `each` bytes. */
static ds4p_status expect(const struct reader *reader, uint64_t count, size_t each) {
    if (count > (MAX_HEADER_BYTES - reader->position) / each)
        return damaged(reader,
                       "its header has an impossible count, %" PRIu64 ", by byte %" PRIu64
                       "; a header may take %d MiB",
                       count, reader->position, MAX_HEADER_BYTES >> 20);
    if (reader->position + count * each > reader->file->bytes)
        return fail(reader->error, DS4P_BAD_FILE,
                    "%s is truncated: it ends inside its header, after %s. Download it again.",
                    reader->file->path, format_size(reader->file->bytes).text);
    return DS4P_OK;
}

static ds4p_status refill(struct reader *reader) {
    uint64_t left = reader->file->bytes - reader->position;
    size_t bytes = left < sizeof reader->buffer ? left : sizeof reader->buffer;
    reader->buffer_start = reader->position;
    reader->buffer_end = reader->position + bytes;
    return gguf_file_read(reader->file, reader->position, bytes, reader->buffer, reader->error);
}

static ds4p_status take(struct reader *reader, void *to, size_t bytes) {
    TRY(expect(reader, bytes, 1));
    for (size_t done = 0; done < bytes;) {
        if (reader->position >= reader->buffer_end) TRY(refill(reader));
        size_t part = reader->buffer_end - reader->position;
        if (part > bytes - done) part = bytes - done;
        memcpy((char *)to + done, reader->buffer + (reader->position - reader->buffer_start), part);
        reader->position += part;
        done += part;
    }
    return DS4P_OK;
}

static ds4p_status take_name(struct reader *reader, char **name) {
    uint64_t length;
    TRY(take(reader, &length, sizeof length));
    if (length > MAX_NAME_BYTES)
        return damaged(reader,
                       "the name at byte %" PRIu64 " is said to have %" PRIu64
                       " bytes, where it may take %d",
                       reader->position, length, MAX_NAME_BYTES);
    if (!(*name = calloc(length + 1, 1))) return fail_out_of_memory(reader->error);
    TRY(take(reader, *name, length));
    gguf_make_printable(*name, length);
    return DS4P_OK;
}

static ds4p_status take_strings(struct reader *reader, struct gguf_value *value) {
    TRY(expect(reader, value->count, sizeof(uint64_t)));
    if (!(value->starts = calloc(value->count + 1, sizeof *value->starts)))
        return fail_out_of_memory(reader->error);
    size_t capacity = 0;
    for (size_t i = 0; i < value->count; i++) {
        uint64_t length;
        TRY(take(reader, &length, sizeof length));
        TRY(expect(reader, length, 1));
        size_t end = value->starts[i] + length;
        if (end >= capacity) {
            capacity = 2 * end + 1;
            void *grown = realloc(value->data, capacity);
            if (!grown) return fail_out_of_memory(reader->error);
            value->data = grown;
        }
        char *text = value->data;
        TRY(take(reader, text + value->starts[i], length));
        text[end] = '\0';
        value->starts[i + 1] = end + 1;
    }
    return DS4P_OK;
}

static ds4p_status take_value(struct reader *reader, struct gguf_value *value) {
    uint32_t kind;
    uint64_t count = 1;
    TRY(take_name(reader, &value->key));
    TRY(take(reader, &kind, sizeof kind));
    if (kind == GGUF_ARRAY) {
        TRY(take(reader, &kind, sizeof kind));
        TRY(take(reader, &count, sizeof count));
    }
    if (kind == GGUF_ARRAY)
        return fail(reader->error, DS4P_UNSUPPORTED,
                    "%s has an array of arrays, %.99s, which ds4-pager cannot read. Remove it with "
                    "gguf-new-metadata.",
                    reader->file->path, value->key);
    if (kind >= GGUF_KIND_COUNT)
        return damaged(reader, "%.99s has the unknown value type %" PRIu32, value->key, kind);
    value->kind = (enum gguf_kind)kind;
    value->count = count;
    if (kind == GGUF_STRING) return take_strings(reader, value);
    TRY(expect(reader, count, kind_bytes[kind]));
    if (!(value->data = calloc(count + 1, kind_bytes[kind])))
        return fail_out_of_memory(reader->error);
    return take(reader, value->data, count * kind_bytes[kind]);
}

static ds4p_status take_metadata(struct reader *reader, uint64_t count,
                                 struct gguf_metadata *metadata) {
    TRY(expect(reader, count, MIN_VALUE_BYTES));
    if (!(metadata->values = calloc(count + 1, sizeof *metadata->values)))
        return fail_out_of_memory(reader->error);
    while (metadata->count < count) TRY(take_value(reader, &metadata->values[metadata->count++]));
    const char *repeated = gguf_metadata_sort(metadata);
    return repeated ? damaged(reader, "the key %.99s occurs twice", repeated) : DS4P_OK;
}

static ds4p_status take_tensor(struct reader *reader, struct file_tensor *tensor) {
    uint32_t dimensions;
    TRY(take_name(reader, &tensor->name));
    TRY(take(reader, &dimensions, sizeof dimensions));
    if (dimensions > TENSOR_MAX_DIMENSIONS)
        return damaged(reader, "%.99s has %" PRIu32 " dimensions, where GGUF allows %d",
                       tensor->name, dimensions, TENSOR_MAX_DIMENSIONS);
    for (int i = 0; i < TENSOR_MAX_DIMENSIONS; i++) tensor->shape[i] = 1;
    TRY(take(reader, tensor->shape, dimensions * sizeof *tensor->shape));
    TRY(take(reader, &tensor->type_id, sizeof tensor->type_id));
    return take(reader, &tensor->offset, sizeof tensor->offset);
}

static ds4p_status report_truncation(const struct reader *reader, const struct gguf_header *header,
                                     const struct file_tensor *last) {
    uint64_t end = last->offset + last->bytes, bytes = reader->file->bytes;
    bool is_shard = gguf_metadata_find(&header->metadata, "split.no");
    return fail(reader->error, DS4P_BAD_FILE,
                "%s is truncated: %.99s ends at %s but the file has %s (%s short). Download %s "
                "again.",
                reader->file->path, last->name, format_size(end).text, format_size(bytes).text,
                format_size(end - bytes).text, is_shard ? "this shard" : "it");
}

/* Makes offsets count from the start of the file, and checks that the file reaches that far. */
static ds4p_status place_tensors(const struct reader *reader, struct gguf_header *header) {
    int64_t alignment = DEFAULT_ALIGNMENT;
    const struct gguf_value *stated = gguf_metadata_find(&header->metadata, "general.alignment");
    if (stated && (!gguf_integer(stated, 0, &alignment) || alignment < 1 || alignment > UINT32_MAX))
        return damaged(reader, "%s is not a positive 32-bit integer", stated->key);
    uint64_t data_start = (reader->position + alignment - 1) / alignment * alignment;

    for (size_t i = 0; i < header->tensor_count; i++) {
        struct file_tensor *tensor = &header->tensors[i];
        if (tensor->offset > INT64_MAX - data_start)
            return damaged(reader, "%.99s has an impossible offset, %" PRIu64, tensor->name,
                           tensor->offset);
        tensor->offset += data_start;
    }
    TRY(gguf_give_types(reader->file, header, alignment, reader->error));

    const struct file_tensor *last = NULL;
    for (size_t i = 0; i < header->tensor_count; i++) {
        const struct file_tensor *tensor = &header->tensors[i];
        if (!last || tensor->offset + tensor->bytes > last->offset + last->bytes) last = tensor;
    }
    if (!last || last->offset + last->bytes <= reader->file->bytes) return DS4P_OK;
    header->missing_bytes = last->offset + last->bytes - reader->file->bytes;
    return header->may_be_cut ? DS4P_OK : report_truncation(reader, header, last);
}

ds4p_status gguf_header_read(const struct gguf_file *file, struct gguf_header *header,
                             ds4p_error *error) {
    TRY(gguf_file_identify(file, error));
    struct reader reader = {.file = file, .error = error, .position = MAGIC_AND_VERSION_BYTES};
    uint64_t tensor_count, value_count;
    TRY(take(&reader, &tensor_count, sizeof tensor_count));
    TRY(take(&reader, &value_count, sizeof value_count));
    TRY(take_metadata(&reader, value_count, &header->metadata));

    TRY(expect(&reader, tensor_count, MIN_TENSOR_BYTES));
    if (!(header->tensors = calloc(tensor_count + 1, sizeof *header->tensors)))
        return fail_out_of_memory(error);
    while (header->tensor_count < tensor_count)
        TRY(take_tensor(&reader, &header->tensors[header->tensor_count++]));
    return place_tensors(&reader, header);
}

void gguf_header_free(struct gguf_header *header) {
    gguf_metadata_free(&header->metadata);
    for (size_t i = 0; i < header->tensor_count; i++) free(header->tensors[i].name);
    free(header->tensors);
}
