/* SentencePiece's BPE: text starts as characters, and the neighbours that join into the token of
 * the highest score go first. A character that has no token falls back to its bytes. */
#include "base/error.h"
#include "base/units.h"
#include "runtime/text/tokenizer/encoder.h"
#include "runtime/text/tokenizer/unicode.h"

#include <stdlib.h>

struct sentencepiece {
    struct encoder encoder;
    bool adds_space;
    float scores[];
};

struct job {
    const struct sentencepiece *model;
    const char *text;
};

static bool find_merge(const void *context, const struct symbol *left, const struct symbol *right,
                       struct merge *merge) {
    const struct job *job = context;
    merge->token = vocabulary_find(job->model->encoder.vocabulary, job->text + left->start,
                                   left->length + right->length);
    if (merge->token == NO_TOKEN) return false;
    merge->cost = -job->model->scores[merge->token];
    return true;
}

static ds4p_status append_symbol(const struct job *job, const struct symbol *symbol,
                                 struct encoding *encoding, ds4p_error *error) {
    const struct vocabulary *vocabulary = job->model->encoder.vocabulary;
    const unsigned char *bytes = (const unsigned char *)job->text + symbol->start;
    if (symbol->token != NO_TOKEN) return encoding_append(encoding, symbol->token, bytes[0], error);
    for (uint32_t i = 0; i < symbol->length; i++) {
        ds4p_token token = vocabulary->byte_tokens[bytes[i]];
        if (token == NO_TOKEN)
            return encoding_append(encoding, vocabulary->unknown, bytes[i], error);
        TRY(encoding_append(encoding, token, bytes[i], error));
    }
    return DS4P_OK;
}

static ds4p_status encode_prepared(const struct job *job, size_t length, struct encoding *encoding,
                                   ds4p_error *error) {
    struct merger *merger = &encoding->merger;
    merger->symbols.count = 0;
    for (uint32_t at = 0; at < length;) {
        struct symbol symbol = {.start = at,
                                .length = utf8_character_length(job->text + at, length - at)};
        if (symbol.length == 0) symbol.length = 1;
        symbol.token =
            vocabulary_find(job->model->encoder.vocabulary, job->text + at, symbol.length);
        if (!list_push(&merger->symbols, symbol)) return fail_out_of_memory(error);
        at += symbol.length;
    }
    if (!merger_run(merger, find_merge, job)) return fail_out_of_memory(error);
    for (size_t i = 0; i < merger->symbols.count; i++)
        TRY(append_symbol(job, &merger->symbols.items[i], encoding, error));
    return DS4P_OK;
}

static ds4p_status encode(const struct encoder *encoder, const char *text, size_t length,
                          bool is_first, struct encoding *encoding, ds4p_error *error) {
    const struct sentencepiece *model = (const struct sentencepiece *)encoder;
    char *prepared = malloc(length + 1);
    if (!prepared) return fail_out_of_memory(error);
    size_t used = 0;
    if (is_first && model->adds_space) prepared[used++] = ' ';
    /* SentencePiece cannot tell its mark for a space from a space. */
    used += unspell(SPELLING_SENTENCEPIECE, text, length, prepared + used);
    ds4p_status status = encode_prepared(&(struct job){model, prepared}, used, encoding, error);
    free(prepared);
    return status;
}

static void sentencepiece_close(struct encoder *encoder) {
    free(encoder);
}

ds4p_status sentencepiece_open(const struct model_file *file, const struct vocabulary *vocabulary,
                               struct encoder **encoder, ds4p_error *error) {
    struct sentencepiece *model = malloc(sizeof *model + vocabulary->count * sizeof(float));
    if (!model) return fail_out_of_memory(error);
    model->encoder = (struct encoder){
        .vocabulary = vocabulary, .adds_bos = true, .encode = encode, .close = sentencepiece_close};
    *encoder = &model->encoder;

    int64_t adds_space = true;
    gguf_integer(model_file_value(file, "tokenizer.ggml.add_space_prefix"), 0, &adds_space);
    model->adds_space = adds_space;
    const struct gguf_value *scores = model_file_value(file, "tokenizer.ggml.scores");
    for (size_t i = 0; i < vocabulary->count; i++) {
        double score;
        if (!gguf_number(scores, i, &score))
            return fail_damaged_tokenizer(error, file, "it has %zu token%s but %zu score%s",
                                          (size_t)vocabulary->count,
                                          plural((size_t)vocabulary->count), i, plural(i));
        model->scores[i] = (float)score;
    }
    return DS4P_OK;
}
