/* Finds and reads the values of a GGUF header. */
#include "runtime/file/gguf_header.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const struct gguf_value *)left)->key, ((const struct gguf_value *)right)->key);
}

const char *gguf_metadata_sort(struct gguf_metadata *metadata) {
    struct gguf_value *values = metadata->values;
    qsort(values, metadata->count, sizeof *values, compare_keys);
    for (size_t i = 1; i < metadata->count; i++)
        if (compare_keys(&values[i - 1], &values[i]) == 0) return values[i].key;
    return NULL;
}

const struct gguf_value *gguf_metadata_find(const struct gguf_metadata *metadata, const char *key) {
    if (metadata->count == 0) return NULL;
    const struct gguf_value wanted = {.key = (char *)key};
    return bsearch(&wanted, metadata->values, metadata->count, sizeof wanted, compare_keys);
}

void gguf_metadata_free(struct gguf_metadata *metadata) {
    for (size_t i = 0; i < metadata->count; i++) {
        free(metadata->values[i].key);
        free(metadata->values[i].data);
        free(metadata->values[i].starts);
    }
    free(metadata->values);
}

const struct gguf_value *model_file_value(const struct model_file *file, const char *key) {
    return gguf_metadata_find(file->metadata, key);
}

size_t gguf_length(const struct gguf_value *value) {
    return value ? value->count : 0;
}

bool gguf_integer(const struct gguf_value *value, size_t index, int64_t *integer) {
    if (index >= gguf_length(value)) return false;
    switch (value->kind) {
    case GGUF_BOOL:
    case GGUF_U8:
        *integer = ((const uint8_t *)value->data)[index];
        return true;
    case GGUF_I8:
        *integer = (int64_t)((const int8_t *)value->data)[index];
        return true;
    case GGUF_U16:
        *integer = ((const uint16_t *)value->data)[index];
        return true;
    case GGUF_I16:
        *integer = ((const int16_t *)value->data)[index];
        return true;
    case GGUF_U32:
        *integer = ((const uint32_t *)value->data)[index];
        return true;
    case GGUF_I32:
        *integer = ((const int32_t *)value->data)[index];
        return true;
    case GGUF_U64:
    case GGUF_I64:
        if (value->kind == GGUF_U64 && ((const int64_t *)value->data)[index] < 0) return false;
        *integer = ((const int64_t *)value->data)[index];
        return true;
    default:
        return false;
    }
}

bool gguf_number(const struct gguf_value *value, size_t index, double *number) {
    if (index >= gguf_length(value)) return false;
    int64_t integer;
    if (value->kind == GGUF_F32)
        *number = ((const float *)value->data)[index];
    else if (value->kind == GGUF_F64)
        *number = ((const double *)value->data)[index];
    else if (gguf_integer(value, index, &integer))
        *number = (double)integer;
    else
        return false;
    return true;
}

const char *gguf_string(const struct gguf_value *value, size_t index, size_t *length) {
    if (index >= gguf_length(value) || value->kind != GGUF_STRING) return NULL;
    if (length) *length = value->starts[index + 1] - value->starts[index] - 1;
    return (const char *)value->data + value->starts[index];
}

void gguf_make_printable(char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~') text[i] = '?';
}

struct gguf_printable gguf_printable(const char *string) {
    struct gguf_printable result;
    snprintf(result.text, sizeof result.text, "%s", string);
    gguf_make_printable(result.text, strlen(result.text));
    return result;
}
