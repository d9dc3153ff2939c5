/* Byte-level BPE: a word starts as bytes, and the earliest listed merge that applies goes first. */
#include "base/error.h"
#include "runtime/text/tokenizer/encoder.h"
#include "runtime/text/tokenizer/splitter.h"

#include <stdlib.h>
#include <string.h>

struct pair {
    ds4p_token left, right; /* `left` is NO_TOKEN in an empty slot */
    struct merge merge;
};

struct bpe {
    struct encoder encoder;
    struct splitter *splitter;
    struct pair *pairs; /* a hash table, never more than half full */
    size_t pair_mask;
};

static struct pair *pair_slot(const struct bpe *bpe, ds4p_token left, ds4p_token right) {
    uint64_t key = (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
    for (uint64_t hash = key * 0x9e3779b97f4a7c15 >> 32;; hash++) {
        struct pair *pair = &bpe->pairs[hash & bpe->pair_mask];
        if (pair->left == NO_TOKEN || (pair->left == left && pair->right == right)) return pair;
    }
}

static bool find_merge(const void *bpe, const struct symbol *left, const struct symbol *right,
                       struct merge *merge) {
    const struct pair *pair = pair_slot(bpe, left->token, right->token);
    *merge = pair->merge;
    return pair->left != NO_TOKEN;
}

/* Vocabularies may lack bytes that their training text did, such as those that UTF-8 never uses.
 * Those become U+FFFD. */
static bool add_byte(const struct vocabulary *vocabulary, const char *word, uint32_t at,
                     struct merger *merger) {
    bool is_known = vocabulary->byte_tokens[(unsigned char)word[at]] != NO_TOKEN;
    const char *bytes = is_known ? word + at : "\xef\xbf\xbd";
    for (int i = 0; i < (is_known ? 1 : 3); i++) {
        struct symbol symbol = {
            .token = vocabulary->byte_tokens[(unsigned char)bytes[i]], .start = at, .length = 1};
        if (!list_push(&merger->symbols, symbol)) return false;
    }
    return true;
}

struct job {
    const struct bpe *bpe;
    struct encoding *encoding;
};

static ds4p_status encode_word(void *user, const char *word, size_t length, ds4p_error *error) {
    const struct job *job = user;
    const struct vocabulary *vocabulary = job->bpe->encoder.vocabulary;
    if (splitter_scheme(job->bpe->splitter)->prefers_whole_words) {
        ds4p_token whole = vocabulary_find(vocabulary, word, length);
        if (whole != NO_TOKEN) return encoding_append(job->encoding, whole, word[0], error);
    }
    struct merger *merger = &job->encoding->merger;
    merger->symbols.count = 0;
    for (uint32_t at = 0; at < length; at++)
        if (!add_byte(vocabulary, word, at, merger)) return fail_out_of_memory(error);
    if (!merger_run(merger, find_merge, job->bpe)) return fail_out_of_memory(error);
    for (size_t i = 0; i < merger->symbols.count; i++) {
        const struct symbol *symbol = &merger->symbols.items[i];
        TRY(encoding_append(job->encoding, symbol->token, word[symbol->start], error));
    }
    return DS4P_OK;
}

static ds4p_status encode(const struct encoder *encoder, const char *text, size_t length,
                          bool is_first, struct encoding *encoding, ds4p_error *error) {
    (void)is_first;
    struct job job = {(const struct bpe *)encoder, encoding};
    return splitter_split(job.bpe->splitter, text, length, encode_word, &job, error);
}

/* Adds the merge written "left right". `bytes` has room for as many bytes as that. */
static bool add_merge(struct bpe *bpe, size_t rank, const char *line, size_t length, char *bytes) {
    const char *space = memchr(line, ' ', length);
    if (!space) return false;
    size_t left = unspell(SPELLING_BYTE_LEVEL, line, space - line, bytes);
    size_t right = unspell(SPELLING_BYTE_LEVEL, space + 1, line + length - space - 1, bytes + left);
    const struct vocabulary *vocabulary = bpe->encoder.vocabulary;
    struct pair pair = {vocabulary_find(vocabulary, bytes, left),
                        vocabulary_find(vocabulary, bytes + left, right),
                        {vocabulary_find(vocabulary, bytes, left + right), (float)rank}};
    /* A merge may involve an added token, which is cut out before any merge could make it. */
    if (pair.left == NO_TOKEN || pair.right == NO_TOKEN || pair.merge.token == NO_TOKEN)
        return true;
    struct pair *slot = pair_slot(bpe, pair.left, pair.right);
    if (slot->left == NO_TOKEN) *slot = pair;
    return true;
}

static ds4p_status load_merges(struct bpe *bpe, const struct model_file *file, ds4p_error *error) {
    const struct gguf_value *merges = model_file_value(file, "tokenizer.ggml.merges");
    if (!merges)
        return fail_damaged_tokenizer(error, file, "%s is missing", "tokenizer.ggml.merges");
    size_t count = gguf_length(merges), slots = 2, longest = 0, length;
    while (slots < 2 * count) slots *= 2;
    if (!(bpe->pairs = calloc(slots, sizeof *bpe->pairs))) return fail_out_of_memory(error);
    for (size_t i = 0; i < slots; i++) bpe->pairs[i].left = NO_TOKEN;
    bpe->pair_mask = slots - 1;

    for (size_t i = 0; gguf_string(merges, i, &length); i++)
        if (length > longest) longest = length;
    char *bytes = malloc(longest + 1);
    if (!bytes) return fail_out_of_memory(error);
    size_t rank = 0;
    for (const char *line; (line = gguf_string(merges, rank, &length)); rank++)
        if (!add_merge(bpe, rank, line, length, bytes)) break;
    free(bytes);
    if (rank < count)
        return fail_damaged_tokenizer(error, file, "merge %zu of %zu is not a pair of tokens",
                                      rank + 1, count);
    return DS4P_OK;
}

static void bpe_close(struct encoder *encoder) {
    struct bpe *bpe = (struct bpe *)encoder;
    splitter_close(bpe->splitter);
    free(bpe->pairs);
    free(bpe);
}

ds4p_status bpe_open(const struct model_file *file, const struct vocabulary *vocabulary,
                     struct encoder **encoder, ds4p_error *error) {
    struct bpe *bpe = calloc(1, sizeof *bpe);
    if (!bpe) return fail_out_of_memory(error);
    bpe->encoder = (struct encoder){.vocabulary = vocabulary, .encode = encode, .close = bpe_close};
    *encoder = &bpe->encoder;
    TRY(splitter_open(file, &bpe->splitter, error));
    bpe->encoder.adds_bos = splitter_scheme(bpe->splitter)->adds_bos;
    return load_merges(bpe, file, error);
}
