/* The pre-tokenizers of byte-level BPE, which cut text into the words that merges stay within. */
#pragma once

#include "runtime/file/model_file.h"

enum { SPLIT_MAX_PATTERNS = 3 };

struct split_scheme {
    const char *name; /* as in tokenizer.ggml.pre */
    /* Each splits the pieces that the one before left, into matches and the gaps between. */
    const char *patterns[SPLIT_MAX_PATTERNS];
    bool composes;            /* text is put into NFC first */
    bool prefers_whole_words; /* a word that is a token needs no merges */
    bool adds_bos;            /* unless the file says */
};

struct splitter;

ds4p_status splitter_open(const struct model_file *file, struct splitter **splitter,
                          ds4p_error *error);
void splitter_close(struct splitter *splitter);
const struct split_scheme *splitter_scheme(const struct splitter *splitter);

typedef ds4p_status word_handler(void *user, const char *word, size_t length, ds4p_error *error);

/* Takes any bytes: a run that is not UTF-8 is a word. Any thread may call it. */
ds4p_status splitter_split(const struct splitter *splitter, const char *text, size_t length,
                           word_handler *on_word, void *user, ds4p_error *error);
