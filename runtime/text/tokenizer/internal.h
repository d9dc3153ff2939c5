/* What the tokenizer and the chat formats share. */
#pragma once

#include "runtime/text/tokenizer/encoder.h"

struct ds4p_tokenizer {
    struct vocabulary vocabulary;
    struct encoder *encoder;               /* NULL if the file has no vocabulary */
    const struct chat_format *chat_format; /* NULL if it has none that we know */
    char *chat_template;                   /* that chose it, or NULL */
    bool adds_bos;
};

/* A range of a text in which markup is recognised. */
struct markup_span {
    size_t start, end;
};

struct marked_text {
    const char *text;
    size_t length;
    const struct markup_span *spans; /* in order */
    size_t span_count;
};

/* The caller frees `tokens`. */
ds4p_status tokenize_marked(const ds4p_tokenizer *tokenizer, const struct marked_text *text,
                            bool add_bos, ds4p_token **tokens, size_t *count, ds4p_error *error);

/* Sets the tokenizer's chat format, once it has its vocabulary. */
ds4p_status chat_detect_format(const struct model_file *file, ds4p_tokenizer *tokenizer,
                               ds4p_error *error);

#define fail_no_vocabulary(error)                                                                  \
    fail(error, DS4P_UNSUPPORTED,                                                                  \
         "the model's file has no vocabulary, so it cannot read text. Give ids with --tokens.")
