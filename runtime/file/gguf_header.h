/* The parsed header of one GGUF file; private to the readers of GGUF and of checkpoints. */
#pragma once

#include "runtime/file/model_file.h"

enum gguf_kind {
    GGUF_U8 = 0,
    GGUF_I8 = 1,
    GGUF_U16 = 2,
    GGUF_I16 = 3,
    GGUF_U32 = 4,
    GGUF_I32 = 5,
    GGUF_F32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9,
    GGUF_U64 = 10,
    GGUF_I64 = 11,
    GGUF_F64 = 12,
    GGUF_KIND_COUNT,
};

struct gguf_value {
    char *key;
    enum gguf_kind kind; /* of the elements; never GGUF_ARRAY */
    size_t count;
    void *data;     /* the elements back to back, each string with a final NUL */
    size_t *starts; /* strings only: count + 1 offsets into `data` */
};

struct gguf_metadata {
    struct gguf_value *values; /* sorted by key */
    size_t count;
};

struct gguf_header {
    struct gguf_metadata metadata;
    struct file_tensor *tensors; /* in the file's order, their bytes inside the file */
    size_t tensor_count;
    bool may_be_cut; /* set by the caller, to accept tensors that end outside it */
    uint64_t missing_bytes;
};

/* `header` starts zeroed, and is the caller's to free even after a failure. */
ds4p_status gguf_header_read(const struct gguf_file *file, struct gguf_header *header,
                             ds4p_error *error);
void gguf_header_free(struct gguf_header *header);

#define fail_damaged(file, error, format, ...)                                                     \
    fail(error, DS4P_BAD_FILE, "%s is damaged: " format ". Download it again.", (file)->path,      \
         __VA_ARGS__)

/* Sets each tensor's type and size, from its `type_id`, its shape and its place in the file. */
ds4p_status gguf_give_types(const struct gguf_file *file, struct gguf_header *header,
                            uint64_t alignment, ds4p_error *error);

/* Opens one more of the model's files. It takes over `path`, which is NULL if it could not be
 * allocated. `if_missing` is advice. */
ds4p_status model_file_add_shard(struct model_file *model_file, char *path, const char *if_missing,
                                 ds4p_error *error);

/* Closes and forgets all but so many of its files and tensors. */
void model_file_keep_first(struct model_file *model_file, uint32_t files, size_t tensors);

ds4p_status gguf_file_read(const struct gguf_file *file, uint64_t offset, size_t bytes, void *to,
                           ds4p_error *error);
/* Unless the file starts like a GGUF file that we can read, says what it is instead. */
ds4p_status gguf_file_identify(const struct gguf_file *file, ds4p_error *error);

/* Returns a key that occurs twice, or NULL. */
const char *gguf_metadata_sort(struct gguf_metadata *metadata);
const struct gguf_value *gguf_metadata_find(const struct gguf_metadata *metadata, const char *key);
void gguf_metadata_free(struct gguf_metadata *metadata);

/* Replaces each byte that is not printable ASCII. */
void gguf_make_printable(char *text, size_t length);
