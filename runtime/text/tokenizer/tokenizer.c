/* The tokenizer's front: cuts added tokens out of text, and hands the rest to the file's encoder.
 */
#include "runtime/text/tokenizer/tokenizer.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/text/tokenizer/internal.h"

#include <stdlib.h>
#include <string.h>

/* Offsets within a word have 32 bits, and NFC may triple its length. */
enum { MAX_TEXT_BYTES = 1 << 30 };

static ds4p_status load(const struct model_file *file, ds4p_tokenizer *tokenizer,
                        ds4p_error *error) {
    const char *model = gguf_string(model_file_value(file, "tokenizer.ggml.model"), 0, NULL);
    if (!model || strcmp(model, "none") == 0 || strcmp(model, "no_vocab") == 0) return DS4P_OK;
    bool is_byte_level = strcmp(model, "gpt2") == 0;
    if (!is_byte_level && strcmp(model, "llama") != 0)
        return fail(
            error, DS4P_UNSUPPORTED,
            "%s needs the tokenizer \"%s\", and ds4-pager has only gpt2 (byte-level BPE) and "
            "llama (SentencePiece). Choose a model from docs/models.md.",
            file->files[0].path, gguf_printable(model).text);
    TRY(vocabulary_load(file, is_byte_level ? SPELLING_BYTE_LEVEL : SPELLING_SENTENCEPIECE,
                        &tokenizer->vocabulary, error));
    encoder_opener *open_encoder = is_byte_level ? bpe_open : sentencepiece_open;
    TRY(open_encoder(file, &tokenizer->vocabulary, &tokenizer->encoder, error));

    int64_t adds_bos = tokenizer->encoder->adds_bos;
    gguf_integer(model_file_value(file, "tokenizer.ggml.add_bos_token"), 0, &adds_bos);
    tokenizer->adds_bos = adds_bos && tokenizer->vocabulary.bos != NO_TOKEN;
    return chat_detect_format(file, tokenizer, error);
}

ds4p_status tokenizer_from_file(const struct model_file *file, ds4p_tokenizer **tokenizer,
                                ds4p_error *error) {
    if (!(*tokenizer = calloc(1, sizeof **tokenizer))) return fail_out_of_memory(error);
    ds4p_status status = load(file, *tokenizer, error);
    if (status != DS4P_OK) {
        ds4p_tokenizer_close(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

ds4p_status ds4p_tokenizer_open(const char *path, ds4p_tokenizer **tokenizer, ds4p_error *error) {
    struct model_file *file;
    *tokenizer = NULL;
    TRY(model_file_open(path, &file, error));
    ds4p_status status = tokenizer_from_file(file, tokenizer, error);
    model_file_close(file);
    return status;
}

void ds4p_tokenizer_close(ds4p_tokenizer *tokenizer) {
    if (!tokenizer) return;
    if (tokenizer->encoder) tokenizer->encoder->close(tokenizer->encoder);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->chat_template);
    free(tokenizer);
}

static ds4p_status encode_plain(const struct encoder *encoder, const char *text, size_t start,
                                size_t end, struct encoding *encoding, ds4p_error *error) {
    if (start == end) return DS4P_OK;
    return encoder->encode(encoder, text + start, end - start, start == 0, encoding, error);
}

static ds4p_status encode_marked(const ds4p_tokenizer *tokenizer, const struct marked_text *marked,
                                 bool add_bos, struct encoding *encoding, ds4p_error *error) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!list_reserve(&encoding->tokens, 1)) return fail_out_of_memory(error);
    if (add_bos) encoding->tokens.items[encoding->tokens.count++] = vocabulary->bos;
    size_t plain = 0;
    for (size_t at = 0, span = 0; at < marked->length;) {
        while (span < marked->span_count && marked->spans[span].end <= at) span++;
        bool in_span = span < marked->span_count && marked->spans[span].start <= at;
        ds4p_token added =
            vocabulary_match_added(vocabulary, marked->text + at, marked->length - at,
                                   in_span ? marked->spans[span].end - at : 0);
        if (added == NO_TOKEN) {
            at++;
            continue;
        }
        TRY(encode_plain(tokenizer->encoder, marked->text, plain, at, encoding, error));
        if (!list_push(&encoding->tokens, added)) return fail_out_of_memory(error);
        at += vocabulary->tokens[added].length;
        plain = at;
    }
    return encode_plain(tokenizer->encoder, marked->text, plain, marked->length, encoding, error);
}

ds4p_status tokenize_marked(const ds4p_tokenizer *tokenizer, const struct marked_text *text,
                            bool add_bos, ds4p_token **tokens, size_t *count, ds4p_error *error) {
    if (!tokenizer->encoder) return fail_no_vocabulary(error);
    if (text->length > MAX_TEXT_BYTES)
        return fail(error, DS4P_INVALID, "the text has %s, and the limit is %s. Split it.",
                    format_size(text->length).text, format_size(MAX_TEXT_BYTES).text);
    struct encoding encoding = {0};
    ds4p_status status = encode_marked(tokenizer, text, add_bos, &encoding, error);
    merger_free(&encoding.merger);
    if (status != DS4P_OK) {
        free(encoding.tokens.items);
        return status;
    }
    *tokens = encoding.tokens.items;
    *count = encoding.tokens.count;
    return DS4P_OK;
}

ds4p_status ds4p_tokenize(const ds4p_tokenizer *tokenizer, const char *text, size_t length,
                          uint32_t flags, ds4p_token **tokens, size_t *count, ds4p_error *error) {
    *tokens = NULL;
    *count = 0;
    if (flags & ~(uint32_t)(DS4P_TOKENIZE_ADD_BOS | DS4P_TOKENIZE_PARSE_SPECIAL))
        return fail(error, DS4P_UNSUPPORTED,
                    "ds4-pager %s does not know all the tokenizer flags 0x%x. Upgrade the library.",
                    DS4P_VERSION, flags);
    struct markup_span all = {0, flags & DS4P_TOKENIZE_PARSE_SPECIAL ? length : 0};
    bool add_bos = flags & DS4P_TOKENIZE_ADD_BOS && tokenizer->adds_bos;
    return tokenize_marked(tokenizer, &(struct marked_text){text, length, &all, 1}, add_bos, tokens,
                           count, error);
}

uint32_t ds4p_vocabulary_size(const ds4p_tokenizer *tokenizer) {
    return tokenizer->vocabulary.count;
}

static const struct token *find_token(const ds4p_tokenizer *tokenizer, ds4p_token token) {
    static const struct token none;
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    return (uint32_t)token < vocabulary->count ? &vocabulary->tokens[token] : &none;
}

const char *ds4p_token_text(const ds4p_tokenizer *tokenizer, ds4p_token token, size_t *length) {
    if (length) *length = find_token(tokenizer, token)->length;
    return find_token(tokenizer, token)->text;
}

bool ds4p_token_is_control(const ds4p_tokenizer *tokenizer, ds4p_token token) {
    return find_token(tokenizer, token)->is_control;
}

bool ds4p_token_ends_reply(const ds4p_tokenizer *tokenizer, ds4p_token token) {
    return find_token(tokenizer, token)->ends_reply;
}
