/* How an architecture reads its hyperparameters and claims its tensors.
 *
 * Binding checks a tensor's shape and type, and notes where its address goes; the address is
 * written when the weights are loaded. The first failure sticks and later calls do nothing, so
 * describe() need only ask bind_ok() before it computes with what it read. A tensor that is left
 * unbound is an error, since ignoring it could change the answer. */
#pragma once

#include "runtime/network/network.h"

/* The layer of tensors outside the layers. Any other puts "blk.N." before a name: see below. */
#define NO_LAYER UINT32_MAX

struct binder {
    const struct model_file *file;
    struct network *network;
    /* A draft head may change these, which start as the architecture's name, "blk" and 0. */
    const char *key_prefix, *block_name;
    uint32_t first_block; /* the layer whose tensors are numbered 0 */
    bool *claimed;        /* for each of the file's tensors */
    ds4p_error error;
};

/* A block of bind_alloc(). */
struct allocation {
    struct allocation *next;
    max_align_t memory[];
};

static inline struct row_range all_rows(uint32_t count) {
    return (struct row_range){0, count, count};
}

static inline bool bind_ok(const struct binder *binder) {
    return binder->error.status == DS4P_OK;
}

/* Rejects the file. The message follows its path and a colon. */
__attribute__((format(printf, 3, 4))) void bind_fail(struct binder *binder, ds4p_status status,
                                                     const char *format, ...);

/* Zeroed host memory that lasts as long as the network; NULL after a failure. */
void *bind_alloc(struct binder *binder, size_t count, size_t size);

/* Keys are given without the architecture's prefix. Those without a default are required.
 * Keys and tensors are also found under the architecture's aliases. */
const struct gguf_value *bind_find(const struct binder *binder, const char *key);
uint32_t bind_count(struct binder *binder, const char *key); /* 1 to 2^24; 1 after a failure */
uint32_t bind_count_or(struct binder *binder, const char *key, uint32_t absent); /* 0 to 2^24 */
float bind_number(struct binder *binder, const char *key);
float bind_number_or(struct binder *binder, const char *key, float absent);

const struct file_tensor *bind_peek(const struct binder *binder, uint32_t layer, const char *name);

/* Claims a tensor of this shape, without loading it. NULL after a failure. */
const struct file_tensor *bind_claim(struct binder *binder, uint32_t layer, const char *name,
                                     uint32_t cols, uint32_t rows, uint32_t planes);
/* The same, in a type that we can expand. */
const struct file_tensor *bind_tensor(struct binder *binder, uint32_t layer, const char *name,
                                      uint32_t cols, uint32_t rows, uint32_t planes);
/* The same, giving those rows of each plane in a form that kernels multiply. In a GGUF file the
 * planes are `stride` bytes apart. */
const struct file_tensor *bind_matrices(struct binder *binder, uint32_t layer, const char *name,
                                        uint32_t cols, struct row_range rows, uint32_t planes,
                                        uint64_t *stride);

/* Has it loaded with the rest. */
void bind_add_weight(struct binder *binder, struct weight weight);

/* A matrix, in the type that the file has. */
void bind_matrix(struct binder *binder, struct matrix *matrix, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows);
void bind_matrix_rows(struct binder *binder, struct matrix *matrix, uint32_t layer,
                      const char *name, uint32_t cols, struct row_range rows);

/* Two matrices of one input. A converter may have put the second's rows after the first's, under
 * the name `merged`. */
struct named_matrix {
    struct matrix *matrix;
    const char *name;
    uint32_t rows;
};
void bind_matrix_pair(struct binder *binder, uint32_t layer, const char *merged, uint32_t cols,
                      struct named_matrix first, struct named_matrix second);

/* A matrix of those runs of one tensor's rows. `runs` must last as long as the network. */
void bind_matrix_runs(struct binder *binder, struct matrix *matrix, uint32_t layer,
                      const char *name, uint32_t cols, const struct row_range *runs,
                      uint32_t run_count);

/* The floats that are added to those rows' products. */
void bind_bias_rows(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                    struct row_range rows);

/* A small tensor, as floats whatever its type in the file. */
void bind_floats(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows);
void bind_adjusted(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                   uint32_t count, enum adjustment adjustment);

/* Device floats that the architecture computes: fill the host array that this returns. NULL after
 * a failure. */
float *bind_constants(struct binder *binder, const float **floats, uint32_t count);

/* Leaves out a tensor, if it is there, that cannot change the answer to a text. */
void bind_ignore(struct binder *binder, uint32_t layer, const char *name);

/* Leaves the last layers to a draft head, if they only draft tokens. */
void bind_drop_draft_layers(struct binder *binder);
