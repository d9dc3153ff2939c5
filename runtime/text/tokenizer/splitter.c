#include "runtime/text/tokenizer/splitter.h"
#include "base/error.h"
#include "runtime/text/tokenizer/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Unicode's White_Space. PCRE2's \s would also take U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
/* New emoji land in these blocks, and may be newer than PCRE2's tables. */
#define SYMBOL "\\p{P}\\p{S}\\x{1F6DC}\\x{1FA70}-\\x{1FAFF}"

#define SPACES "[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+"
#define LINES_OR_SPACES "[" SPACE "]*[\\r\\n]+|" SPACES
#define CONTRACTIONS "'s|'t|'re|'ve|'m|'ll|'d"
#define OTHERS " ?[^" SPACE "\\p{L}\\p{N}]+"

#define GPT2_WORDS CONTRACTIONS "| ?\\p{L}+| ?\\p{N}+|" OTHERS "|" SPACES
#define GPT4_WORDS(number)                                                                         \
    "(?i:" CONTRACTIONS ")|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" number "|" OTHERS                       \
    "[\\r\\n]*|" LINES_OR_SPACES
#define QWEN35_WORDS                                                                               \
    "(?i:" CONTRACTIONS ")|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE                \
    "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" LINES_OR_SPACES
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORD(letters) "[^\\r\\n\\p{L}\\p{N}]?" letters "(?i:" CONTRACTIONS ")?|"
#define GPT4O_WORDS                                                                                \
    CASED_WORD(UPPER "*" LOWER "+")                                                                \
    CASED_WORD(UPPER "+" LOWER "*") "\\p{N}{1,3}|" OTHERS "[\\r\\n/]*|" LINES_OR_SPACES
#define DEEPSEEK_WORDS                                                                             \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}" SYMBOL "]?[\\p{L}\\p{M}]+| ?[" SYMBOL               \
    "]+[\\r\\n]*|" LINES_OR_SPACES
#define DEEPSEEK_PATTERNS "\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK_WORDS

static const struct split_scheme schemes[] = {
    {.name = "deepseek-v3", .patterns = {DEEPSEEK_PATTERNS}},
    {.name = "glm4", .patterns = {GPT4_WORDS("\\p{N}{1,3}")}, .prefers_whole_words = true},
    {.name = "glm5", .patterns = {GPT4_WORDS("\\p{N}{1,3}")}, .prefers_whole_words = true},
    {.name = "gpt-2", .patterns = {GPT2_WORDS}},
    {.name = "gpt-4o", .patterns = {GPT4O_WORDS}, .prefers_whole_words = true},
    {.name = "joyai-llm", .patterns = {DEEPSEEK_PATTERNS}},
    {.name = "llama-bpe",
     .patterns = {GPT4_WORDS("\\p{N}{1,3}")},
     .prefers_whole_words = true,
     .adds_bos = true},
    {.name = "minimax-m2", .patterns = {GPT4O_WORDS}, .composes = true},
    {.name = "olmo", .patterns = {GPT2_WORDS}, .composes = true},
    {.name = "qwen2", .patterns = {GPT4_WORDS("\\p{N}")}, .composes = true},
    {.name = "qwen35", .patterns = {QWEN35_WORDS}, .composes = true},
    /* Granite's files carry this name. Its own tokenizer, unlike llama.cpp's, does not cut digits
     * out first. */
    {.name = "refact", .patterns = {GPT2_WORDS}},
    {.name = "smollm", .patterns = {"\\p{N}", GPT2_WORDS}},
    {.name = "starcoder", .patterns = {"\\p{N}", GPT2_WORDS}},
};
enum { SCHEME_COUNT = sizeof schemes / sizeof *schemes };

struct splitter {
    const struct split_scheme *scheme;
    pcre2_code *patterns[SPLIT_MAX_PATTERNS];
    pcre2_match_context *limits;
};

static ds4p_status find_scheme(const struct model_file *file, const struct split_scheme **scheme,
                               ds4p_error *error) {
    const char *name = gguf_string(model_file_value(file, "tokenizer.ggml.pre"), 0, NULL);
    char known[256];
    for (size_t i = 0, used = 0; i < SCHEME_COUNT; i++) {
        *scheme = &schemes[i];
        if (name && strcmp(name, schemes[i].name) == 0) return DS4P_OK;
        used += snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", schemes[i].name);
    }
    if (!name)
        return fail(
            error, DS4P_UNSUPPORTED,
            "%s does not name its pre-tokenizer in tokenizer.ggml.pre (one of %s). Download "
            "a newer conversion of the model.",
            file->files[0].path, known);
    return fail(error, DS4P_UNSUPPORTED,
                "%s needs the pre-tokenizer \"%s\", and ds4-pager has only %s. Choose a model from "
                "docs/models.md.",
                file->files[0].path, gguf_printable(name).text, known);
}

static ds4p_status report_pcre2(int code, ds4p_error *error) {
    if (code == PCRE2_ERROR_NOMEMORY) return fail_out_of_memory(error);
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return fail(error, DS4P_UNSUPPORTED,
                "PCRE2 cannot split text into words: %s. Use a PCRE2 built with Unicode support.",
                (const char *)reason);
}

static ds4p_status compile(struct splitter *splitter, ds4p_error *error) {
    if (!(splitter->limits = pcre2_match_context_create(NULL))) return fail_out_of_memory(error);
    /* The patterns take linear time, but a long word would exceed the default limit on steps. */
    pcre2_set_match_limit(splitter->limits, UINT32_MAX);
    for (int i = 0; i < SPLIT_MAX_PATTERNS && splitter->scheme->patterns[i]; i++) {
        int code;
        PCRE2_SIZE offset;
        splitter->patterns[i] =
            pcre2_compile((PCRE2_SPTR)splitter->scheme->patterns[i], PCRE2_ZERO_TERMINATED,
                          PCRE2_UTF, &code, &offset, NULL);
        if (!splitter->patterns[i]) return report_pcre2(code, error);
        /* Where the system forbids this, the interpreter finds the same words. */
        pcre2_jit_compile(splitter->patterns[i], PCRE2_JIT_COMPLETE);
    }
    return DS4P_OK;
}

ds4p_status splitter_open(const struct model_file *file, struct splitter **splitter,
                          ds4p_error *error) {
    const struct split_scheme *scheme;
    TRY(find_scheme(file, &scheme, error));
    if (!(*splitter = calloc(1, sizeof **splitter))) return fail_out_of_memory(error);
    (*splitter)->scheme = scheme;
    ds4p_status status = compile(*splitter, error);
    if (status != DS4P_OK) {
        splitter_close(*splitter);
        *splitter = NULL;
    }
    return status;
}

void splitter_close(struct splitter *splitter) {
    if (!splitter) return;
    for (int i = 0; i < SPLIT_MAX_PATTERNS; i++) pcre2_code_free(splitter->patterns[i]);
    pcre2_match_context_free(splitter->limits);
    free(splitter);
}

const struct split_scheme *splitter_scheme(const struct splitter *splitter) {
    return splitter->scheme;
}

struct split {
    const struct splitter *splitter;
    pcre2_match_data *match;
    word_handler *on_word;
    void *user;
    ds4p_error *error;
};

/* Applies the patterns from `stage` on, to valid UTF-8. */
static ds4p_status split_piece(const struct split *split, int stage, const char *text,
                               size_t length) {
    if (length == 0) return DS4P_OK;
    if (stage == SPLIT_MAX_PATTERNS || !split->splitter->patterns[stage])
        return split->on_word(split->user, text, length, split->error);
    size_t at = 0;
    while (at < length) {
        /* Checking the UTF-8 at every match would take quadratic time. */
        int code = pcre2_match(split->splitter->patterns[stage], (PCRE2_SPTR)text, length, at,
                               PCRE2_NO_UTF_CHECK, split->match, split->splitter->limits);
        if (code == PCRE2_ERROR_NOMATCH) break;
        if (code < 0) return report_pcre2(code, split->error);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(split->match);
        size_t start = bounds[0], end = bounds[1];
        TRY(split_piece(split, stage + 1, text + at, start - at));
        TRY(split_piece(split, stage + 1, text + start, end - start));
        at = end;
    }
    return split_piece(split, stage + 1, text + at, length - at);
}

static ds4p_status split_valid(const struct split *split, const char *text, size_t length) {
    char *composed = NULL;
    if (split->splitter->scheme->composes && !utf8_compose(text, length, &composed, &length))
        return fail_out_of_memory(split->error);
    ds4p_status status = split_piece(split, 0, composed ? composed : text, length);
    free(composed);
    return status;
}

static ds4p_status split_bytes(const struct split *split, const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        size_t start = at, step;
        while (at < length && (step = utf8_character_length(text + at, length - at))) at += step;
        TRY(split_valid(split, text + start, at - start));
        start = at;
        while (at < length && utf8_character_length(text + at, length - at) == 0) at++;
        TRY(split_piece(split, SPLIT_MAX_PATTERNS, text + start, at - start));
    }
    return DS4P_OK;
}

ds4p_status splitter_split(const struct splitter *splitter, const char *text, size_t length,
                           word_handler *on_word, void *user, ds4p_error *error) {
    struct split split = {splitter, pcre2_match_data_create(1, NULL), on_word, user, error};
    if (!split.match) return fail_out_of_memory(error);
    ds4p_status status = split_bytes(&split, text, length);
    pcre2_match_data_free(split.match);
    return status;
}
