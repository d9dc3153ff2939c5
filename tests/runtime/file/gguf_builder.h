/* Writes GGUF files for tests, sound or not, in a folder that is the working directory. */
#pragma once

#include "runtime/file/gguf_header.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Add the values first, then the tensors, then the data. */
struct builder {
    unsigned char bytes[16 << 10];
    size_t size;
};

enum { VERSION_AT = 4, TENSOR_COUNT_AT = 8, VALUE_COUNT_AT = 16, FIRST_VALUE_AT = 24 };

void builder_start(struct builder *builder);
void put(struct builder *builder, const void *bytes, size_t size);
void put_key(struct builder *builder, const char *key, uint32_t kind);
void put_u32(struct builder *builder, const char *key, uint32_t value);
void put_text(struct builder *builder, const char *key, const char *text);
void put_array(struct builder *builder, const char *key, uint32_t kind, uint64_t count);
void put_string(struct builder *builder, const char *text, size_t length);
void put_tensor(struct builder *builder, const char *name, uint32_t type, uint64_t cols,
                uint64_t rows, uint64_t offset);
/* Pads the header, and adds bytes that count up from `first`. */
void put_data(struct builder *builder, size_t alignment, size_t size, unsigned first);
void builder_save(const struct builder *builder, const char *path);

int enter_scratch_folder(void **state);
int remove_scratch_folder(void **state);

/* The message must be printable, and have `wanted` in it. */
void assert_error(ds4p_status status, const ds4p_error *error, ds4p_status expected,
                  const char *wanted);
