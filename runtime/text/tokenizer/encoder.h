/* The algorithms that turn plain text, with no added token in it, into tokens. */
#pragma once

#include "runtime/text/tokenizer/merger.h"
#include "runtime/text/tokenizer/vocabulary.h"

typedef LIST(ds4p_token) token_list;

/* One call's output and working memory. */
struct encoding {
    token_list tokens;
    struct merger merger;
};

/* An algorithm's state begins with this. It never changes once open. */
struct encoder {
    const struct vocabulary *vocabulary;
    bool adds_bos; /* unless the file says */
    /* Appends to `encoding`. `is_first` says that nothing comes before the text. */
    ds4p_status (*encode)(const struct encoder *encoder, const char *text, size_t length,
                          bool is_first, struct encoding *encoding, ds4p_error *error);
    void (*close)(struct encoder *encoder);
};

/* The caller closes `encoder` if it is set, even after a failure. */
typedef ds4p_status encoder_opener(const struct model_file *file,
                                   const struct vocabulary *vocabulary, struct encoder **encoder,
                                   ds4p_error *error);
encoder_opener bpe_open, sentencepiece_open;

/* Appends a token for `byte`. It may be NO_TOKEN, which is an error. */
ds4p_status encoding_append(struct encoding *encoding, ds4p_token token, unsigned char byte,
                            ds4p_error *error);
