/* Reads a checkpoint's JSON, and turns the keys gathered from it into GGUF's metadata. */
#include "base/text.h"
#include "base/units.h"
#include "runtime/file/checkpoint/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The largest published tokenizers and indexes take about half of this. */
enum { MAX_TEXT_BYTES = 96 << 20 };

static ds4p_status read_whole(struct reader *reader, const struct gguf_file *file, const char *name,
                              char **text, size_t *length) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return refuse_damaged(reader, "%s is not a regular file", name);
    *length = status.st_size;
    if (*length > MAX_TEXT_BYTES)
        return refuse_damaged(reader, "%s takes %s, and the limit is %s", name,
                              format_size(*length).text, format_size(MAX_TEXT_BYTES).text);
    if (!(*text = calloc(*length + 1, 1))) return fail_out_of_memory(reader->error);
    return gguf_file_read(file, 0, *length, *text, reader->error);
}

static ds4p_status decode(struct reader *reader, const char *name, char **text, size_t *length) {
    struct utf8_text decoded;
    ds4p_error cause;
    if (text_decode(name, *text, *length, &decoded, &cause) != DS4P_OK)
        return refuse(reader, cause.status, "%s%s", cause.message,
                      cause.status == DS4P_NO_MEMORY ? "" : " Save it as UTF-8.");
    if (decoded.converted) {
        free(*text);
        *text = decoded.converted;
    }
    *length = decoded.length;
    if (decoded.bytes != *text) memmove(*text, decoded.bytes, *length + 1);
    return DS4P_OK;
}

ds4p_status read_text(struct reader *reader, const char *name, char **text, size_t *length) {
    char path[PATH_MAX + TENSOR_NAME_BYTES];
    snprintf(path, sizeof path, "%s/%s", reader->file->folder, name);
    *text = NULL;
    struct gguf_file file = {.path = path,
                             .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file.descriptor < 0)
        return errno == ENOENT
                   ? DS4P_OK
                   : refuse(reader, DS4P_BAD_FILE, "cannot open %s: %s. Check its permissions.",
                            name, strerror(errno));
    ds4p_status status = read_whole(reader, &file, name, text, length);
    close(file.descriptor);
    return status == DS4P_OK ? decode(reader, name, text, length) : status;
}

ds4p_status parse_object(struct reader *reader, const char *name, const char *text, size_t length,
                         json_t **object) {
    json_error_t problem;
    /* Python writes integers of any size, such as model_max_length. */
    *object = json_loadb(text, length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
    if (json_is_object(*object)) return DS4P_OK;
    const char *cause = *object ? "it is an array" : problem.text;
    json_decref(*object);
    *object = NULL;
    return refuse_damaged(reader, "%s holds no JSON object: %s", name, gguf_printable(cause).text);
}

ds4p_status read_object(struct reader *reader, const char *name, json_t **object) {
    char *text;
    size_t length = 0;
    *object = NULL;
    ds4p_status status = read_text(reader, name, &text, &length);
    if (status == DS4P_OK && text) status = parse_object(reader, name, text, length, object);
    free(text);
    return status;
}

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *member_text_or_empty(const json_t *object, const char *key) {
    const char *text = json_string_value(member(object, key));
    return text ? text : "";
}

bool member_is(const json_t *object, const char *key, const char *text) {
    return strcmp(member_text_or_empty(object, key), text) == 0;
}

bool whole_number(const json_t *value, uint64_t most, uint64_t *number) {
    double real = json_is_number(value) ? json_number_value(value) : -1;
    if (real < 0 || real > (double)most || real != floor(real)) return false;
    *number = (uint64_t)real;
    return true;
}

void set_key(struct reader *reader, const char *key, json_t *value) {
    reader->out_of_memory |= json_object_set_new(reader->keys, key, value) != 0;
}

static const json_t *element(const json_t *source, size_t index) {
    return json_is_array(source) ? json_array_get(source, index) : source;
}

static bool store_strings(const json_t *source, struct gguf_value *value) {
    value->kind = GGUF_STRING;
    size_t *starts = value->starts = calloc(value->count + 1, sizeof *starts);
    if (!starts) return false;
    for (size_t i = 0; i < value->count; i++)
        starts[i + 1] = starts[i] + json_string_length(element(source, i)) + 1;
    char *data = value->data = malloc(starts[value->count] + 1);
    for (size_t i = 0; data && i < value->count; i++)
        memcpy(data + starts[i], json_string_value(element(source, i)), starts[i + 1] - starts[i]);
    return data;
}

static bool store_value(const char *key, const json_t *source, struct gguf_value *value) {
    value->count = json_is_array(source) ? json_array_size(source) : 1;
    if (!(value->key = strdup(key))) return false;
    if (json_is_string(element(source, 0))) return store_strings(source, value);
    value->kind = json_is_integer(element(source, 0)) ? GGUF_I64 : GGUF_F64;
    if (!(value->data = calloc(value->count + 1, sizeof(int64_t)))) return false;
    for (size_t i = 0; i < value->count; i++)
        if (value->kind == GGUF_I64)
            ((int64_t *)value->data)[i] = json_integer_value(element(source, i));
        else
            ((double *)value->data)[i] = json_number_value(element(source, i));
    return true;
}

ds4p_status store_keys(struct reader *reader) {
    struct gguf_metadata *metadata = reader->file->metadata;
    metadata->values = calloc(json_object_size(reader->keys), sizeof *metadata->values);
    if (!metadata->values || reader->out_of_memory) return fail_out_of_memory(reader->error);
    const char *key;
    json_t *source;
    json_object_foreach(reader->keys, key, source) {
        if (!store_value(key, source, &metadata->values[metadata->count++]))
            return fail_out_of_memory(reader->error);
    }
    gguf_metadata_sort(metadata);
    return DS4P_OK;
}
