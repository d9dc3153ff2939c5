/* What the steps of reading a checkpoint share. */
#pragma once

#include "base/error.h"
#include "runtime/file/gguf_header.h"

#include <jansson.h>

#define SUPPORTED_WEIGHTS                                                                          \
    "Choose a checkpoint in BF16, F16, F32, FP8 E4M3, MXFP4 or NVFP4, or a GGUF file."

#define HEAD_PREFIX "mtp."

enum { STORED_MAX_DIMENSIONS = 4, TENSOR_NAME_BYTES = 160 };

/* A tensor of a safetensors file. */
struct stored {
    char *name;
    enum number_format format; /* NUMBER_NONE for U8 */
    uint32_t dimensions;
    uint64_t shape[STORED_MAX_DIMENSIONS]; /* the outermost first; padded with ones */
    uint64_t count;                        /* never zero */
    ds4p_range range;
    bool used;
};

struct reader {
    struct model_file *file;
    ds4p_error *error;
    json_t *keys;                  /* GGUF's metadata: scalars, and arrays of one kind */
    bool out_of_memory;            /* while adding to those */
    json_t *config;                /* the language model's part of config.json */
    uint32_t layers, most_experts; /* the latter is 0 in a dense model */
    bool ends_with_draft_layer;    /* one more than `layers`, which is left out */
    uint32_t experts;              /* in the layer in hand */
    bool offset_norms;             /* a norm multiplies by its weight plus one */
    bool woven_experts;    /* the rows of gate and up alternate; float experts are transposed */
    bool reads_head;       /* `stored` has the draft head's tensors, and not the model's */
    const char *moe_norm;  /* GGUF's name for post_attention_layernorm */
    struct stored *stored; /* sorted by name */
    size_t stored_count;
};

/* These messages follow the folder's path. */
#define refuse(reader, status, format, ...)                                                        \
    fail((reader)->error, status, "%s: " format, (reader)->file->folder, __VA_ARGS__)
#define refuse_damaged(reader, format, ...)                                                        \
    refuse(reader, DS4P_BAD_FILE, format ". Download the checkpoint again.", __VA_ARGS__)

/* ---- json.c ---- */

/* Gives a file of the folder as UTF-8 and a NUL, or NULL if there is none. The caller frees it. */
ds4p_status read_text(struct reader *reader, const char *name, char **text, size_t *length);
/* The text must hold an object. All its numbers become reals. */
ds4p_status parse_object(struct reader *reader, const char *name, const char *text, size_t length,
                         json_t **object);
/* NULL if there is no such file. */
ds4p_status read_object(struct reader *reader, const char *name, json_t **object);

/* A member, or NULL if it is absent or null. */
json_t *member(const json_t *object, const char *key);
/* "" unless the member is a string. */
const char *member_text_or_empty(const json_t *object, const char *key);
bool member_is(const json_t *object, const char *key, const char *text);
/* False unless the value is a whole number from 0 to `most`. */
bool whole_number(const json_t *value, uint64_t most, uint64_t *number);

/* Takes over `value`, which is NULL if it could not be allocated. */
void set_key(struct reader *reader, const char *key, json_t *value);
ds4p_status store_keys(struct reader *reader);

/* ---- The steps, in order ---- */

ds4p_status read_settings(struct reader *reader, const json_t *whole_config);
ds4p_status read_safetensors(struct reader *reader);
ds4p_status name_tensors(struct reader *reader);
ds4p_status read_tokens(struct reader *reader);
/* After read_safetensors() again, with `reads_head`: names a draft head as one more layer. */
ds4p_status name_head(struct reader *reader);

/* Marks it as used. NULL if absent. */
const struct stored *take_stored(struct reader *reader, const char *stem, const char *suffix);
