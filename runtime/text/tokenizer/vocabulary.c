#include "runtime/text/tokenizer/vocabulary.h"
#include "base/error.h"
#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A file names one end token, but a model may end its reply with any of these that it has. */
static const char *const reply_ends[] = {
    "<|im_end|>", "<|endoftext|>", "<|end_of_text|>",       "<|eot_id|>",
    "<|eom_id|>", "</s>",          "<｜end▁of▁sentence｜>", "<|return|>",
    "<|call|>",   "<|user|>",      "<|observation|>",       "[e~[",
};

/* The byte-level alphabet keeps the printable bytes of Latin-1, and gives the other 68 the
 * characters from U+0100 on. */
static int alphabet_byte(unsigned character) {
    if (character < 0x100) return (int)character;
    if (character <= 0x120) return (int)character - 0x100;
    if (character <= 0x142) return (int)character - 0x121 + 0x7f;
    return character == 0x143 ? 0xad : -1;
}

size_t unspell(enum spelling spelling, const char *spelled, size_t length, char *bytes) {
    const unsigned char *in = (const unsigned char *)spelled;
    size_t count = 0;
    for (size_t i = 0; i < length; i++) {
        int byte = in[i];
        if (spelling == SPELLING_SENTENCEPIECE && length - i >= 3 && memcmp(in + i, "▁", 3) == 0) {
            byte = ' ';
            i += 2;
        } else if (spelling == SPELLING_BYTE_LEVEL && length - i >= 2 && (byte & 0xe0) == 0xc0) {
            int decoded = alphabet_byte((in[i] & 0x1fU) << 6 | (in[i + 1] & 0x3fU));
            if (decoded >= 0) {
                byte = decoded;
                i++;
            }
        }
        bytes[count++] = (char)byte;
    }
    return count;
}

static ds4p_token *table_slot(const struct vocabulary *vocabulary, const char *text,
                              size_t length) {
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)text[i]) * 0x100000001b3;
    for (hash ^= hash >> 32;; hash++) {
        ds4p_token *slot = &vocabulary->table[hash & vocabulary->table_mask];
        if (*slot == NO_TOKEN) return slot;
        const struct token *token = &vocabulary->tokens[*slot];
        if (token->length == length && memcmp(token->text, text, length) == 0) return slot;
    }
}

ds4p_token vocabulary_find(const struct vocabulary *vocabulary, const char *text, size_t length) {
    return *table_slot(vocabulary, text, length);
}

/* The first of added[low, high) whose byte at `depth` is at least `byte`. All share the bytes
 * before, and one that ends there sorts first. */
static size_t first_with_byte(const struct vocabulary *vocabulary, size_t low, size_t high,
                              size_t depth, int byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct token *token = vocabulary->added[middle];
        if (token->length == depth || (unsigned char)token->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

ds4p_token vocabulary_match_added(const struct vocabulary *vocabulary, const char *text,
                                  size_t length, size_t markup_length) {
    ds4p_token longest = NO_TOKEN;
    if (length == 0 || !vocabulary->starts_added[(unsigned char)text[0]]) return longest;
    size_t low = 0, high = vocabulary->added_count;
    for (size_t depth = 0; depth < length; depth++) {
        int byte = (unsigned char)text[depth];
        low = first_with_byte(vocabulary, low, high, depth, byte);
        high = first_with_byte(vocabulary, low, high, depth, byte + 1);
        if (low == high) break;
        const struct token *token = vocabulary->added[low];
        if (token->length == depth + 1 && (!token->is_markup || token->length <= markup_length))
            longest = (ds4p_token)(token - vocabulary->tokens);
    }
    return longest;
}

bool vocabulary_has_markup(const struct vocabulary *vocabulary, const char *text) {
    size_t length = strlen(text);
    ds4p_token id = vocabulary_match_added(vocabulary, text, length, length);
    return id != NO_TOKEN && vocabulary->tokens[id].length == length &&
           vocabulary->tokens[id].is_markup;
}

/* Of two tokens spelled alike, one that ends a reply comes first, and so is the one matched. */
static int compare_added(const void *left_pointer, const void *right_pointer) {
    const struct token *left = *(const struct token *const *)left_pointer;
    const struct token *right = *(const struct token *const *)right_pointer;
    int order = memcmp(left->text, right->text,
                       left->length < right->length ? left->length : right->length);
    if (order != 0) return order;
    if (left->length != right->length) return left->length < right->length ? -1 : 1;
    if (left->ends_reply != right->ends_reply) return left->ends_reply ? -1 : 1;
    return (left > right) - (left < right);
}

static bool starts_with(const struct token *token, const char *prefix) {
    return strncmp(token->text, prefix, strlen(prefix)) == 0;
}

/* Converters disagree on which added tokens are "control" and which "user-defined", so their look
 * decides too. What is left, such as OLMo's runs of spaces, is ordinary text. */
static void classify_added(struct token *token, int64_t type) {
    bool is_think_tag = strcmp(token->text, "<think>") == 0 || strcmp(token->text, "</think>") == 0;
    token->is_control = !is_think_tag && (type != TOKEN_USER_DEFINED || starts_with(token, "<|") ||
                                          starts_with(token, "<｜") || starts_with(token, "]~"));
    token->is_markup = token->is_control || starts_with(token, "<") || starts_with(token, "[") ||
                       starts_with(token, "｜");
    for (size_t i = 0; i < sizeof reply_ends / sizeof *reply_ends; i++)
        if (strcmp(token->text, reply_ends[i]) == 0) token->ends_reply = true;
}

/* The byte that "<0x41>" names, or -1. */
static int named_byte(const char *spelled, size_t length) {
    bool is_named = length == 6 && strncmp(spelled, "<0x", 3) == 0 && spelled[5] == '>' &&
                    isxdigit((unsigned char)spelled[3]) && isxdigit((unsigned char)spelled[4]);
    return is_named ? (int)strtol(spelled + 3, NULL, 16) : -1;
}

/* Writes the token's bytes at `text`, which is zeroed, and enters it in the indexes. */
static void add_token(struct vocabulary *vocabulary, ds4p_token id, int64_t type,
                      enum spelling spelling, const char *spelled, size_t length, char *text) {
    struct token *token = &vocabulary->tokens[id];
    token->text = text;
    int byte = type == TOKEN_BYTE ? named_byte(spelled, length) : -1;
    if (byte >= 0) {
        text[0] = (char)byte;
        token->length = 1;
        vocabulary->byte_tokens[byte] = id;
    } else if (type == TOKEN_UNUSED) {
        memcpy(text, spelled, token->length = length);
        token->is_control = true;
    } else if (type == TOKEN_CONTROL || type == TOKEN_UNKNOWN || type == TOKEN_USER_DEFINED) {
        memcpy(text, spelled, token->length = length);
        classify_added(token, type);
        if (!token->is_markup && spelling == SPELLING_SENTENCEPIECE) {
            token->length = unspell(spelling, spelled, length, text);
            text[token->length] = '\0';
        }
        vocabulary->added[vocabulary->added_count++] = token;
        vocabulary->starts_added[(unsigned char)text[0]] = true;
    } else {
        token->length = unspell(spelling, spelled, length, text);
        ds4p_token *slot = table_slot(vocabulary, text, token->length);
        if (*slot == NO_TOKEN) *slot = id;
        if (token->length == 1 && spelling == SPELLING_BYTE_LEVEL)
            vocabulary->byte_tokens[(unsigned char)text[0]] = *slot;
    }
}

static ds4p_status read_id(const struct model_file *file, const char *key, uint32_t count,
                           ds4p_token *id, ds4p_error *error) {
    int64_t stated;
    *id = NO_TOKEN;
    /* Some converters write -1, signed or not, for a token that the model lacks. */
    if (!gguf_integer(model_file_value(file, key), 0, &stated) || stated == -1 ||
        stated == UINT32_MAX)
        return DS4P_OK;
    if (stated < 0 || stated >= count)
        return fail_damaged_tokenizer(
            error, file, "%s is %" PRId64 ", but there are %" PRIu32 " tokens", key, stated, count);
    *id = (ds4p_token)stated;
    return DS4P_OK;
}

static ds4p_status read_ids(const struct model_file *file, struct vocabulary *vocabulary,
                            ds4p_error *error) {
    uint32_t count = vocabulary->count;
    ds4p_token ends[3];
    TRY(read_id(file, "tokenizer.ggml.bos_token_id", count, &vocabulary->bos, error));
    TRY(read_id(file, "tokenizer.ggml.unknown_token_id", count, &vocabulary->unknown, error));
    TRY(read_id(file, "tokenizer.ggml.eos_token_id", count, &ends[0], error));
    TRY(read_id(file, "tokenizer.ggml.eot_token_id", count, &ends[1], error));
    TRY(read_id(file, "tokenizer.ggml.eom_token_id", count, &ends[2], error));
    vocabulary->eos = ends[0];
    for (size_t i = 0; i < sizeof ends / sizeof *ends; i++)
        if (ends[i] != NO_TOKEN) vocabulary->tokens[ends[i]].ends_reply = true;
    const struct gguf_value *more = model_file_value(file, "tokenizer.checkpoint.stop_token_ids");
    int64_t id;
    for (size_t i = 0; gguf_integer(more, i, &id); i++)
        if (id >= 0 && id < count) vocabulary->tokens[id].ends_reply = true;
    return DS4P_OK;
}

static ds4p_status allocate(struct vocabulary *vocabulary, const struct gguf_value *spellings,
                            ds4p_error *error) {
    size_t count = gguf_length(spellings), text_bytes = count, slots = 2;
    for (size_t i = 0, length; gguf_string(spellings, i, &length); i++) text_bytes += length;
    while (slots < 2 * count) slots *= 2;
    vocabulary->count = (uint32_t)count;
    vocabulary->table_mask = slots - 1;
    vocabulary->tokens = calloc(count, sizeof *vocabulary->tokens);
    vocabulary->added = calloc(count, sizeof(const struct token *));
    vocabulary->text = calloc(text_bytes, 1);
    vocabulary->table = calloc(slots, sizeof *vocabulary->table);
    if (!vocabulary->tokens || !vocabulary->added || !vocabulary->text || !vocabulary->table)
        return fail_out_of_memory(error);
    for (size_t i = 0; i < slots; i++) vocabulary->table[i] = NO_TOKEN;
    for (size_t i = 0; i < 256; i++) vocabulary->byte_tokens[i] = NO_TOKEN;
    return DS4P_OK;
}

ds4p_status vocabulary_load(const struct model_file *file, enum spelling spelling,
                            struct vocabulary *vocabulary, ds4p_error *error) {
    const struct gguf_value *spellings = model_file_value(file, "tokenizer.ggml.tokens");
    const struct gguf_value *types = model_file_value(file, "tokenizer.ggml.token_type");
    if (!gguf_string(spellings, 0, NULL))
        return fail_damaged_tokenizer(error, file, "%s is missing", "tokenizer.ggml.tokens");
    if (types && gguf_length(types) != gguf_length(spellings))
        return fail_damaged_tokenizer(error, file, "it has %zu token%s but %zu token type%s",
                                      gguf_length(spellings), plural(gguf_length(spellings)),
                                      gguf_length(types), plural(gguf_length(types)));
    TRY(allocate(vocabulary, spellings, error));
    TRY(read_ids(file, vocabulary, error));

    /* ds4's files of V4.1 call an added token ordinary unless it is special, and <think> is not.
     * The added tokens come last, and the first of them is special. */
    bool hides_added = model_file_value(file, "deepseek41.engram.encoding");
    bool has_ordinary = false, is_past_ordinary = false;
    char *text = vocabulary->text;
    for (ds4p_token id = 0; id < (ds4p_token)vocabulary->count; id++) {
        size_t length;
        const char *spelled = gguf_string(spellings, id, &length);
        bool is_boundary = id == vocabulary->bos || vocabulary->tokens[id].ends_reply;
        int64_t type = is_boundary ? TOKEN_CONTROL : TOKEN_NORMAL;
        gguf_integer(types, id, &type);
        if (is_boundary && type == TOKEN_USER_DEFINED) type = TOKEN_CONTROL;
        has_ordinary |= type == TOKEN_NORMAL;
        is_past_ordinary |= has_ordinary && type == TOKEN_CONTROL;
        if (hides_added && is_past_ordinary && type == TOKEN_NORMAL) type = TOKEN_USER_DEFINED;
        add_token(vocabulary, id, type, spelling, spelled, length, text);
        text += length + 1;
    }
    qsort(vocabulary->added, vocabulary->added_count, sizeof(const struct token *), compare_added);
    return DS4P_OK;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    free(vocabulary->tokens);
    free(vocabulary->added);
    free(vocabulary->text);
    free(vocabulary->table);
}
