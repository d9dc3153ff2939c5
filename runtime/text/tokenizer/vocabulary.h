/* The tokens of a GGUF file: the bytes that each stands for, and the token for given bytes. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/file/model_file.h"

enum { NO_TOKEN = -1 };

/* How a file writes the bytes of an ordinary token. */
enum spelling {
    SPELLING_BYTE_LEVEL,    /* a printable character for each byte */
    SPELLING_SENTENCEPIECE, /* UTF-8, with U+2581 for a space */
};

struct token {
    const char *text; /* ends with a NUL, and may hold others */
    uint32_t length;
    bool is_markup; /* cut out of text only where the caller allows it */
    bool is_control, ends_reply;
};

struct vocabulary {
    struct token *tokens;
    uint32_t count;
    ds4p_token bos, eos, unknown; /* or NO_TOKEN, as in all that follows */
    ds4p_token byte_tokens[256];

    char *text;
    ds4p_token *table; /* hashes the tokens that merging may produce */
    size_t table_mask;
    const struct token **added; /* the tokens that are cut out before merging, sorted */
    size_t added_count;
    bool starts_added[256];
};

/* `vocabulary` starts zeroed, and is the caller's to free even after a failure. */
ds4p_status vocabulary_load(const struct model_file *file, enum spelling spelling,
                            struct vocabulary *vocabulary, ds4p_error *error);
void vocabulary_free(struct vocabulary *vocabulary);

/* Never gives markup, so no text can merge into it. */
ds4p_token vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t length);

/* The longest added token that starts `text`. Markup must fit in `markup_length` bytes. */
ds4p_token vocabulary_match_added(const struct vocabulary *vocabulary, const char *text,
                                  size_t length, size_t markup_length);
bool vocabulary_has_markup(const struct vocabulary *vocabulary, const char *text);

/* Writes the bytes that `spelled` stands for, which are never more, and returns their number. */
size_t unspell(enum spelling spelling, const char *spelled, size_t length, char *bytes);

#define fail_damaged_tokenizer(error, file, format, ...)                                           \
    fail(error, DS4P_BAD_FILE, "the tokenizer in %s is damaged: " format ". Download it again.",   \
         (file)->files[0].path, __VA_ARGS__)
