/* Turns tokenizer.json, the chat template and the settings for generating into GGUF's keys. */
#include "runtime/file/checkpoint/reader.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 1 << 21 };

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(number)                                                                              \
    CONTRACTIONS "|" LEAD "\\p{L}+|" number "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define CASED_WORD(upper, lower)                                                                   \
    LEAD "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]" upper                                              \
         "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]" lower CONTRACTIONS "?|"
#define CASED_WORDS                                                                                \
    CASED_WORD("*", "+") CASED_WORD("+", "*") "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES

/* By the pattern, or else the type, of the step before ByteLevel. The last that fits wins. GLM's is
 * Llama's, but for the BOS, which a checkpoint states. */
static const struct {
    const char *step, *name;
    bool needs_normalizer;
} PRE_TOKENIZERS[] = {
    {WORDS("\\p{N}"), "qwen2", false},
    {WORDS("\\p{N}{1,3}"), "llama-bpe", false},
    {CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES,
     "qwen35", false},
    {CASED_WORDS, "gpt-4o", false},
    {CASED_WORDS, "minimax-m2", true},
    {"Digits", "starcoder", false},
};

struct files {
    json_t *tokenizer, *settings, *generation; /* the last two may be NULL */
};

static ds4p_status name_pre_tokenizer(struct reader *reader, const json_t *tokenizer) {
    const json_t *first = member(tokenizer, "pre_tokenizer"), *last = first;
    const json_t *steps = member(first, "pretokenizers"),
                 *normalizer = member(tokenizer, "normalizer");
    if (steps) {
        first = json_array_get(steps, 0);
        last = json_array_get(steps, json_array_size(steps) - 1);
    }
    const char *step = member(first, "pattern")
                           ? member_text_or_empty(member(first, "pattern"), "Regex")
                           : member_text_or_empty(first, "type");
    const char *name = first != last ? NULL : normalizer ? "olmo" : "gpt-2";
    for (size_t i = 0; i < sizeof PRE_TOKENIZERS / sizeof *PRE_TOKENIZERS; i++)
        if (strcmp(step, PRE_TOKENIZERS[i].step) == 0 &&
            (normalizer || !PRE_TOKENIZERS[i].needs_normalizer))
            name = PRE_TOKENIZERS[i].name;
    if (!name || json_array_size(steps) > 2 || !member_is(last, "type", "ByteLevel") ||
        json_is_true(member(last, "add_prefix_space")) ||
        (normalizer && !member_is(normalizer, "type", "NFC")))
        return refuse(reader, DS4P_UNSUPPORTED,
                      "tokenizer.json prepares text in a way that is not supported (%s). Choose a "
                      "model from docs/models.md.",
                      gguf_printable(step).text);
    set_key(reader, "tokenizer.ggml.pre", json_string(name));
    return DS4P_OK;
}

/* ---- The vocabulary ---- */

/* Adds an empty array to the keys, which own it. */
static json_t *put_array(struct reader *reader, const char *key) {
    set_key(reader, key, json_array());
    return json_object_get(reader->keys, key);
}

static void append(struct reader *reader, json_t *array, json_t *value) {
    reader->out_of_memory |= json_array_append_new(array, value) != 0;
}

/* Takes over `text`. Ids that were passed over are unused. */
static ds4p_status set_token(struct reader *reader, const json_t *stated_id, json_t *text,
                             enum token_type type) {
    json_t *texts = member(reader->keys, "tokenizer.ggml.tokens");
    json_t *types = member(reader->keys, "tokenizer.ggml.token_type");
    uint64_t id;
    if (!whole_number(stated_id, MAX_TOKENS, &id) || !json_is_string(text)) {
        json_decref(text);
        return refuse_damaged(reader,
                              "tokenizer.json has a token without text, or without an id up to %d",
                              MAX_TOKENS);
    }
    while (json_array_size(texts) <= id && !reader->out_of_memory) {
        size_t next = json_array_size(texts);
        append(reader, texts, next == id ? json_null() : json_sprintf("[PAD%zu]", next));
        append(reader, types, json_integer(TOKEN_UNUSED));
    }
    json_array_set_new(texts, id, text);
    json_integer_set(json_array_get(types, id), type);
    return DS4P_OK;
}

static ds4p_status add_vocabulary(struct reader *reader, const json_t *tokenizer,
                                  bool has_byte_tokens) {
    put_array(reader, "tokenizer.ggml.tokens");
    put_array(reader, "tokenizer.ggml.token_type");
    const char *text;
    json_t *id, *added;
    json_object_foreach(member(member(tokenizer, "model"), "vocab"), text, id) {
        bool is_byte = has_byte_tokens && strlen(text) == 6 && strncmp(text, "<0x", 3) == 0;
        TRY(set_token(reader, id, json_string_nocheck(text), is_byte ? TOKEN_BYTE : TOKEN_NORMAL));
    }
    size_t i;
    json_array_foreach(member(tokenizer, "added_tokens"), i, added) {
        TRY(set_token(reader, member(added, "id"), json_incref(member(added, "content")),
                      json_is_true(member(added, "special")) ? TOKEN_CONTROL : TOKEN_USER_DEFINED));
    }
    return DS4P_OK;
}

/* A merge is written "left right", or as a pair. This gives the first form. */
static json_t *merge_text(json_t *merge) {
    if (json_is_string(merge)) return json_incref(merge);
    const char *left = json_string_value(json_array_get(merge, 0)),
               *right = json_string_value(json_array_get(merge, 1));
    return left && right ? json_sprintf("%s %s", left, right) : json_string("");
}

/* SentencePiece's scores survive only as the order of the merges that make each token. */
static void score_tokens(struct reader *reader, const json_t *model, const json_t *merges) {
    json_t *scores = put_array(reader, "tokenizer.ggml.scores");
    size_t count = json_array_size(member(reader->keys, "tokenizer.ggml.tokens"));
    for (size_t i = 0; i < count; i++) append(reader, scores, json_real(-1e9));
    for (size_t rank = json_array_size(merges); rank-- > 0;) {
        const char *text = json_string_value(json_array_get(merges, rank)),
                   *space = strchr(text, ' ');
        if (!space) continue;
        json_t *joined = json_sprintf("%.*s%s", (int)(space - text), text, space + 1);
        uint64_t id;
        reader->out_of_memory |= !joined;
        if (whole_number(member(member(model, "vocab"), json_string_value(joined)), MAX_TOKENS,
                         &id))
            json_real_set(json_array_get(scores, id), -(double)rank);
        json_decref(joined);
    }
}

static ds4p_status add_encoder(struct reader *reader, const json_t *tokenizer) {
    const json_t *model = member(tokenizer, "model");
    if (!member(model, "merges"))
        return refuse(reader, DS4P_UNSUPPORTED,
                      "tokenizer.json is of the type \"%s\", and only BPE is supported. Choose a "
                      "model from docs/models.md.",
                      gguf_printable(member_text_or_empty(model, "type")).text);
    bool is_sentencepiece = json_is_true(member(model, "byte_fallback"));
    set_key(reader, "tokenizer.ggml.model", json_string(is_sentencepiece ? "llama" : "gpt2"));
    if (!is_sentencepiece) TRY(name_pre_tokenizer(reader, tokenizer));
    TRY(add_vocabulary(reader, tokenizer, is_sentencepiece));
    json_t *merges = put_array(reader, "tokenizer.ggml.merges"), *merge;
    size_t i;
    json_array_foreach(member(model, "merges"), i, merge) {
        append(reader, merges, merge_text(merge));
    }
    if (is_sentencepiece) score_tokens(reader, model, merges);
    if (member_is(member(tokenizer, "pre_tokenizer"), "prepend_scheme", "never"))
        set_key(reader, "tokenizer.ggml.add_space_prefix", json_integer(0));
    return DS4P_OK;
}

/* ---- Special tokens and the template ---- */

/* tokenizer_config.json names a token by its text, and config.json by its id. */
static void put_special(struct reader *reader, const struct files *files, const char *name,
                        const char *id_name, const char *key) {
    const json_t *named = member(files->settings, name),
                 *texts = member(reader->keys, "tokenizer.ggml.tokens");
    if (json_is_object(named)) named = member(named, "content");
    uint64_t id = 0, count = json_array_size(texts);
    while (id < count && !json_equal(json_array_get(texts, id), named)) id++;
    if (id == count) whole_number(member(reader->config, id_name), MAX_TOKENS, &id);
    if (id < count) set_key(reader, key, json_integer((json_int_t)id));
}

static void add_stops(struct reader *reader, json_t *stops, const json_t *settings) {
    const json_t *ids = member(settings, "eos_token_id");
    uint64_t id;
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : 1); i++)
        if (whole_number(json_is_array(ids) ? json_array_get(ids, i) : ids, MAX_TOKENS, &id))
            append(reader, stops, json_integer((json_int_t)id));
}

static bool adds_bos(const struct files *files) {
    const json_t *stated = member(files->settings, "add_bos_token");
    const json_t *single = member(member(files->tokenizer, "post_processor"), "single");
    return stated ? json_is_true(stated)
                  : member(json_array_get(single, 0), "SpecialToken") != NULL;
}

static ds4p_status add_template(struct reader *reader, const json_t *settings) {
    json_t *template = member(settings, "chat_template"), *named;
    size_t i;
    json_array_foreach(member(settings, "chat_template"), i, named) {
        if (member_is(named, "name", "default")) template = member(named, "template");
    }
    if (json_is_string(template)) set_key(reader, "tokenizer.chat_template", json_incref(template));
    char *text;
    size_t length = 0;
    ds4p_status status = read_text(reader, "chat_template.jinja", &text, &length);
    if (text) set_key(reader, "tokenizer.chat_template", json_stringn_nocheck(text, length));
    free(text);
    return status;
}

static void add_sampling(struct reader *reader, const json_t *generation) {
    static const char *const keys[][2] = {{"temperature", "general.sampling.temp"},
                                          {"top_k", "general.sampling.top_k"},
                                          {"top_p", "general.sampling.top_p"},
                                          {"min_p", "general.sampling.min_p"}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (json_is_number(member(generation, keys[i][0])))
            set_key(reader, keys[i][1], json_incref(member(generation, keys[i][0])));
}

static ds4p_status read_files(struct reader *reader, struct files *files) {
    TRY(read_object(reader, "tokenizer.json", &files->tokenizer));
    if (!files->tokenizer)
        return refuse(reader, DS4P_BAD_FILE, "%s is missing. Download it into this folder.",
                      "tokenizer.json");
    TRY(read_object(reader, "tokenizer_config.json", &files->settings));
    TRY(read_object(reader, "generation_config.json", &files->generation));
    TRY(add_encoder(reader, files->tokenizer));
    put_special(reader, files, "bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id");
    put_special(reader, files, "eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id");
    put_special(reader, files, "unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id");
    set_key(reader, "tokenizer.ggml.add_bos_token", json_integer(adds_bos(files)));
    json_t *stops = put_array(reader, "tokenizer.checkpoint.stop_token_ids");
    add_stops(reader, stops, reader->config);
    add_stops(reader, stops, files->generation);
    add_sampling(reader, files->generation);
    return add_template(reader, files->settings);
}

ds4p_status read_tokens(struct reader *reader) {
    struct files files = {0};
    ds4p_status status = read_files(reader, &files);
    json_decref(files.tokenizer);
    json_decref(files.settings);
    json_decref(files.generation);
    return status;
}
