#include "tests/runtime/file/gguf_builder.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void put(struct builder *builder, const void *bytes, size_t size) {
    assert_true(size <= sizeof builder->bytes - builder->size);
    memcpy(builder->bytes + builder->size, bytes, size);
    builder->size += size;
}

void builder_start(struct builder *builder) {
    *builder = (struct builder){.bytes = "GGUF\3", .size = FIRST_VALUE_AT};
}

void put_string(struct builder *builder, const char *text, size_t length) {
    put(builder, &(uint64_t){length}, sizeof(uint64_t));
    put(builder, text, length);
}

void put_key(struct builder *builder, const char *key, uint32_t kind) {
    builder->bytes[VALUE_COUNT_AT]++;
    put_string(builder, key, strlen(key));
    put(builder, &kind, sizeof kind);
}

void put_u32(struct builder *builder, const char *key, uint32_t value) {
    put_key(builder, key, GGUF_U32);
    put(builder, &value, sizeof value);
}

void put_text(struct builder *builder, const char *key, const char *text) {
    put_key(builder, key, GGUF_STRING);
    put_string(builder, text, strlen(text));
}

void put_array(struct builder *builder, const char *key, uint32_t kind, uint64_t count) {
    put_key(builder, key, GGUF_ARRAY);
    put(builder, &kind, sizeof kind);
    put(builder, &count, sizeof count);
}

void put_tensor(struct builder *builder, const char *name, uint32_t type, uint64_t cols,
                uint64_t rows, uint64_t offset) {
    builder->bytes[TENSOR_COUNT_AT]++;
    put_string(builder, name, strlen(name));
    put(builder, &(uint32_t){2}, sizeof(uint32_t));
    put(builder, &cols, sizeof cols);
    put(builder, &rows, sizeof rows);
    put(builder, &type, sizeof type);
    put(builder, &offset, sizeof offset);
}

void put_data(struct builder *builder, size_t alignment, size_t size, unsigned first) {
    while (builder->size % alignment != 0) put(builder, "", 1);
    for (size_t i = 0; i < size; i++) put(builder, &(unsigned char){first + i}, 1);
}

void builder_save(const struct builder *builder, const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) abort();
    assert_int_equal(fwrite(builder->bytes, 1, builder->size, file), builder->size);
    assert_int_equal(fclose(file), 0);
}

static char folder[] = P_tmpdir "/ds4p-text-XXXXXX";

int enter_scratch_folder(void **state) {
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int remove_scratch_folder(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void assert_error(ds4p_status status, const ds4p_error *error, ds4p_status expected,
                  const char *wanted) {
    if (status == DS4P_OK) fail_msg("no error, where \"%s\" was expected", wanted);
    if (!strstr(error->message, wanted)) fail_msg("\"%s\" lacks \"%s\"", error->message, wanted);
    assert_int_equal(status, expected);
    assert_int_equal(error->status, expected);
    for (const char *at = error->message; *at; at++) assert_in_range(*at, ' ', '~');
}
