/* Reads the header of a GGUF file, or of all the shards of a split one. A Hugging Face
 * checkpoint's folder is presented in the same terms. */
#pragma once

#include "ds4pager/pager.h"
#include "kernels/planar.h"
#include "kernels/tensor_type.h"

#include <sys/stat.h>

enum { TENSOR_MAX_DIMENSIONS = 4 };

struct gguf_file {
    char *path;
    int descriptor; /* read-only */
    uint64_t bytes;
    uint64_t missing_bytes; /* of its tensors, after model_file_open_header() */
    struct stat opened;
};

struct stored_matrix {
    ds4p_range values, scales;
    float factor;
};

/* What tensor_read_floats() does to a checkpoint's values, to give those that GGUF would hold. */
enum adjustment { ADJUST_NONE, ADJUST_PLUS_ONE, ADJUST_NEGATIVE_EXP, ADJUST_EVEN, ADJUST_ODD };

/* Its bytes lie inside its file, and may be another tensor's too. */
struct file_tensor {
    char *name;                            /* printable ASCII */
    enum tensor_type type;                 /* type_info() knows it */
    uint32_t type_id;                      /* what a GGUF file calls it */
    uint64_t shape[TENSOR_MAX_DIMENSIONS]; /* the row length first; padded with ones */
    uint32_t file;
    uint64_t offset, bytes; /* from the start of the file */

    /* The rest is zero in a GGUF file, until the binder makes planar weights of its FP8. */
    enum adjustment adjustment;
    struct planar planar;
    struct stored_matrix *matrices; /* [shape[2]], for experts and for a planar matrix */
    /* Unless zero, these `up` matrices are woven into the ranges of `gate`, so many bytes on. */
    uint32_t values_skip, scales_skip;
};

struct model_file {
    struct gguf_file *files;
    uint32_t file_count;
    struct file_tensor *tensors; /* sorted by name */
    size_t tensor_count;
    struct gguf_metadata *metadata;
    char *folder; /* of a checkpoint, or NULL */
    bool may_be_cut;
    uint32_t first_file; /* its own: not zero once it is attached to another */

    /* Converting to GGUF reorders some rows, which a checkpoint has as they were trained. */
    bool qk_as_trained;       /* Q and K pair a head's halves, even in the Llama family */
    bool value_heads_grouped; /* as `grouped` in delta_net_op */
};

struct gguf_value;

/* The values of tokenizer.ggml.token_type. */
enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN = 2,
    TOKEN_CONTROL = 3,
    TOKEN_USER_DEFINED = 4,
    TOKEN_UNUSED = 5,
    TOKEN_BYTE = 6,
};

ds4p_status model_file_open(const char *path, struct model_file **model_file, ds4p_error *error);
/* The same, but a file may end before its tensors do. */
ds4p_status model_file_open_header(const char *path, struct model_file **model_file,
                                   ds4p_error *error);
void model_file_close(struct model_file *model_file);

/* Hands `guest`'s files to `host`, through which its tensors can then be read too. Each keeps its
 * own keys and names. A host takes one guest, and must outlive it. */
ds4p_status model_file_attach(struct model_file *host, struct model_file *guest, ds4p_error *error);

/* What to call the model in a message. */
static inline const char *model_file_path(const struct model_file *model_file) {
    return model_file->folder ? model_file->folder : model_file->files[model_file->first_file].path;
}

/* Fails unless each path still names the file whose header was read. */
ds4p_status model_file_check_paths(const struct model_file *model_file, ds4p_error *error);

/* NULL if absent. */
const struct file_tensor *model_file_tensor(const struct model_file *model_file, const char *name);
const struct gguf_value *model_file_value(const struct model_file *model_file, const char *key);

/* Whether it has any tensor of that block. */
bool model_file_has_block(const struct model_file *model_file, uint32_t block);

/* A value is read as an array; a scalar has one element, and NULL none. The getters give false or
 * NULL if there is no such element or it is of another kind. */
size_t gguf_length(const struct gguf_value *value);
/* Any width of integer, or a bool. */
bool gguf_integer(const struct gguf_value *value, size_t index, int64_t *integer);
/* Any float or integer. */
bool gguf_number(const struct gguf_value *value, size_t index, double *number);
/* Ends with a NUL, and may hold others. `length` may be NULL. */
const char *gguf_string(const struct gguf_value *value, size_t index, size_t *length);

/* A file's string made fit for a message, short and without escapes: gguf_printable(name).text. */
struct gguf_printable {
    char text[100];
};
struct gguf_printable gguf_printable(const char *string);

/* Reads part of a tensor, through the page cache. Any thread may call it. */
ds4p_status model_file_read(const struct model_file *model_file, const struct file_tensor *tensor,
                            uint64_t offset, size_t bytes, void *to, ds4p_error *error);
