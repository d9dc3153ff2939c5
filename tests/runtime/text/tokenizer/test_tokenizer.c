#include "ds4pager/engine.h"
#include "tests/runtime/file/gguf_builder.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Token b below 256 is the byte b. These follow. */
enum { AA = 256, AAAA, START, END, THINK, UNTHINK, USER, SPACES, PADDING, TOKENS };
enum { NORMAL = 1, CONTROL = 3, USER_DEFINED = 4, UNUSED = 5, BYTE = 6 };
static const struct {
    const char *text;
    int32_t type;
} extras[] = {{"aa", NORMAL},
              {"aaaa", NORMAL},
              {"<|im_start|>", CONTROL},
              {"<|im_end|>", CONTROL},
              {"<think>", USER_DEFINED},
              {"</think>", CONTROL},
              {"<｜User｜>", USER_DEFINED},
              {"   ", USER_DEFINED},
              {"[PAD]", UNUSED}};

static struct builder file;

static void put_byte_token(bool is_byte_level, unsigned byte, unsigned *next_hidden) {
    bool is_hidden = byte <= 0x20 || (byte >= 0x7f && byte <= 0xa0) || byte == 0xad;
    unsigned character = is_hidden ? (*next_hidden)++ : byte;
    char text[8] = {(char)character};
    if (!is_byte_level)
        snprintf(text, sizeof text, "<0x%02X>", byte);
    else if (character >= 0x80)
        snprintf(text, sizeof text, "%c%c", 0xc0 | character >> 6, 0x80 | (character & 0x3f));
    put_string(&file, text, strlen(text));
}

/* The vocabulary lacks the bytes from `byte_limit` up. */
static void start_vocabulary(const char *model, unsigned byte_limit) {
    bool is_byte_level = strcmp(model, "gpt2") == 0;
    builder_start(&file);
    put_text(&file, "tokenizer.ggml.model", model);
    put_array(&file, "tokenizer.ggml.tokens", GGUF_STRING, TOKENS);
    for (unsigned byte = 0, hidden = 0x100; byte < 256; byte++)
        put_byte_token(is_byte_level, byte, &hidden);
    for (size_t i = 0; i < COUNT(extras); i++)
        put_string(&file, extras[i].text, strlen(extras[i].text));
    put_array(&file, "tokenizer.ggml.token_type", GGUF_I32, TOKENS);
    for (unsigned byte = 0; byte < 256; byte++)
        put(&file, &(int32_t){byte >= byte_limit ? UNUSED : is_byte_level ? NORMAL : BYTE}, 4);
    for (size_t i = 0; i < COUNT(extras); i++) put(&file, &extras[i].type, 4);
}

static void put_merges(const char *pre, const char *second_merge) {
    put_text(&file, "tokenizer.ggml.pre", pre);
    put_array(&file, "tokenizer.ggml.merges", GGUF_STRING, 2);
    put_string(&file, "a a", 3);
    put_string(&file, second_merge, strlen(second_merge));
}

static ds4p_tokenizer *open_saved(void) {
    builder_save(&file, "t.gguf");
    ds4p_tokenizer *tokenizer;
    assert_int_equal(ds4p_tokenizer_open("t.gguf", &tokenizer, NULL), DS4P_OK);
    return tokenizer;
}

static ds4p_tokenizer *open_bpe(const char *pre, unsigned byte_limit) {
    start_vocabulary("gpt2", byte_limit);
    put_merges(pre, "aa aa");
    put_u32(&file, "tokenizer.ggml.bos_token_id", START);
    put_u32(&file, "tokenizer.ggml.eot_token_id", USER);
    return open_saved();
}

static ds4p_tokenizer *open_sentencepiece(void) {
    start_vocabulary("llama", 256);
    put_u32(&file, "tokenizer.ggml.add_space_prefix", false);
    put_array(&file, "tokenizer.ggml.scores", GGUF_F32, TOKENS);
    put(&file, (float[TOKENS]){0}, TOKENS * sizeof(float));
    return open_saved();
}

static void assert_saved_refused(ds4p_status expected, const char *wanted) {
    builder_save(&file, "t.gguf");
    ds4p_tokenizer *tokenizer;
    ds4p_error error;
    assert_error(ds4p_tokenizer_open("t.gguf", &tokenizer, &error), &error, expected, wanted);
    assert_null(tokenizer);
}

/* `wanted` ends with -1. */
static void assert_tokens(const ds4p_tokenizer *tokenizer, const char *text, uint32_t flags,
                          const ds4p_token *wanted) {
    ds4p_token *tokens;
    size_t count;
    assert_int_equal(ds4p_tokenize(tokenizer, text, strlen(text), flags, &tokens, &count, NULL), 0);
    for (size_t i = 0; i < count; i++) assert_int_equal(tokens[i], wanted[i]);
    assert_int_equal(wanted[count], -1);
    ds4p_free(tokens);
}

static void assert_text_refused(const ds4p_tokenizer *tokenizer, const char *text, uint32_t flags,
                                const char *wanted) {
    ds4p_token *tokens;
    size_t count;
    ds4p_error error;
    assert_error(ds4p_tokenize(tokenizer, text, strlen(text), flags, &tokens, &count, &error),
                 &error, DS4P_UNSUPPORTED, wanted);
    assert_null(tokens);
}

static bool round_trips(const ds4p_tokenizer *tokenizer, const char *text, size_t length) {
    ds4p_token *tokens;
    size_t count, at = 0;
    bool is_same = ds4p_tokenize(tokenizer, text, length, 0, &tokens, &count, NULL) == DS4P_OK;
    for (size_t i = 0, part; is_same && i < count; i++, at += part) {
        const char *bytes = ds4p_token_text(tokenizer, tokens[i], &part);
        is_same = part <= length - at && memcmp(bytes, text + at, part) == 0;
    }
    ds4p_free(tokens);
    return is_same && at == length;
}

static void markup_is_a_token_only_on_request(void **state) {
    (void)state;
    ds4p_tokenizer *tokenizer = open_bpe("qwen2", 256);
    assert_tokens(tokenizer, "aaaaa<think><|im_end|><", DS4P_TOKENIZE_PARSE_SPECIAL,
                  (ds4p_token[]){AAAA, 'a', THINK, END, '<', -1});
    assert_tokens(tokenizer, "<think>    ", 0,
                  (ds4p_token[]){'<', 't', 'h', 'i', 'n', 'k', '>', SPACES, ' ', -1});
    assert_tokens(tokenizer, "[PAD]", DS4P_TOKENIZE_PARSE_SPECIAL,
                  (ds4p_token[]){'[', 'P', 'A', 'D', ']', -1});
    assert_text_refused(tokenizer, "a", 4, "flags 0x4");
    ds4p_tokenizer_close(tokenizer);
}

static void bos_is_added_only_if_asked_for_and_customary(void **state) {
    (void)state;
    ds4p_tokenizer *llama = open_bpe("llama-bpe", 256), *qwen = open_bpe("qwen2", 256);
    assert_tokens(llama, "", DS4P_TOKENIZE_ADD_BOS, (ds4p_token[]){START, -1});
    assert_tokens(llama, "", 0, (ds4p_token[]){-1});
    assert_tokens(qwen, "a", DS4P_TOKENIZE_ADD_BOS, (ds4p_token[]){'a', -1});
    ds4p_tokenizer_close(llama);
    ds4p_tokenizer_close(qwen);
}

static void structure_is_hidden_but_think_tags_are_shown(void **state) {
    (void)state;
    ds4p_tokenizer *tokenizer = open_bpe("qwen2", 256);
    assert_int_equal(ds4p_vocabulary_size(tokenizer), TOKENS);
    for (ds4p_token id = -1; id <= TOKENS; id++) {
        assert_int_equal(ds4p_token_is_control(tokenizer, id),
                         id == START || id == END || id == USER || id == PADDING);
        assert_int_equal(ds4p_token_ends_reply(tokenizer, id), id == END || id == USER);
        assert_int_equal(!ds4p_token_text(tokenizer, id, NULL), id < 0 || id == TOKENS);
    }
    ds4p_tokenizer_close(tokenizer);
}

static void *round_trip_noise(void *tokenizer) {
    char text[4096];
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof text; i++) text[i] = (char)(rand_r(&seed) >> 8);
    return round_trips(tokenizer, text, sizeof text) ? tokenizer : NULL;
}

static void any_bytes_round_trip_on_threads_that_share_a_tokenizer(void **state) {
    (void)state;
    static const char broken[] = "a\0b \xed\xa0\x80 \xc0\x80 \xf4\x90\x80\x80 \xe2\x96";
    ds4p_tokenizer *tokenizers[] = {open_bpe("joyai-llm", 256), open_sentencepiece()};
    for (size_t i = 0; i < COUNT(tokenizers); i++) {
        pthread_t thread;
        void *result;
        assert_int_equal(pthread_create(&thread, NULL, round_trip_noise, tokenizers[i]), 0);
        bool is_same = round_trips(tokenizers[i], broken, sizeof broken - 1);
        assert_int_equal(pthread_join(thread, &result), 0);
        assert_true(is_same && result);
        ds4p_tokenizer_close(tokenizers[i]);
    }
}

static void a_missing_byte_becomes_a_replacement_or_an_error(void **state) {
    (void)state;
    ds4p_tokenizer *most = open_bpe("olmo", 0xf5), *ascii = open_bpe("olmo", 0x80);
    assert_tokens(most, "a\xff", 0, (ds4p_token[]){'a', 0xef, 0xbf, 0xbd, -1});
    assert_text_refused(ascii, "é", 0, "no token for the byte 0xC3");
    ds4p_tokenizer_close(most);
    ds4p_tokenizer_close(ascii);
}

static void a_misspelled_byte_token_is_ordinary_text(void **state) {
    (void)state;
    builder_start(&file);
    put_text(&file, "tokenizer.ggml.model", "llama");
    put_text(&file, "tokenizer.ggml.tokens", "<0x41F");
    put_u32(&file, "tokenizer.ggml.token_type", BYTE);
    put_u32(&file, "tokenizer.ggml.scores", 0);
    ds4p_tokenizer *tokenizer = open_saved();
    assert_string_equal(ds4p_token_text(tokenizer, 0, NULL), "<0x41F");
    ds4p_tokenizer_close(tokenizer);
}

/* Anything quadratic would take hours over these. */
static void very_long_runs_are_tokenized(void **state) {
    (void)state;
    enum { BYTES = 1 << 19 };
    static const struct {
        char unit[5];
        size_t tokens;
    } runs[] = {{"aaaa", BYTES / 4},
                {"\t\t\t\t", BYTES},
                {"a\xff.1", BYTES},
                {"<|im", BYTES},
                {"\u0301\u0323", BYTES}};
    ds4p_tokenizer *tokenizer = open_bpe("qwen2", 256);
    static char text[BYTES];
    for (size_t i = 0; i < COUNT(runs); i++) {
        for (size_t at = 0; at < BYTES; at++) text[at] = runs[i].unit[at % 4];
        ds4p_token *tokens;
        size_t count;
        assert_int_equal(ds4p_tokenize(tokenizer, text, BYTES, 0, &tokens, &count, NULL), DS4P_OK);
        assert_int_equal(count, runs[i].tokens);
        ds4p_free(tokens);
    }
    ds4p_tokenizer_close(tokenizer);
}

static void a_file_without_a_vocabulary_opens_but_refuses_text(void **state) {
    (void)state;
    builder_start(&file);
    put_text(&file, "tokenizer.ggml.model", "no_vocab");
    ds4p_tokenizer *tokenizer = open_saved();
    assert_int_equal(ds4p_vocabulary_size(tokenizer), 0);
    assert_null(ds4p_chat_format(tokenizer));
    assert_text_refused(tokenizer, "a", 0, "--tokens");
    ds4p_tokenizer_close(tokenizer);
}

static void unknown_or_damaged_tokenizers_are_named(void **state) {
    (void)state;
    start_vocabulary("t5\033", 256);
    assert_saved_refused(DS4P_UNSUPPORTED, "the tokenizer \"t5?\"");
    start_vocabulary("llama", 256);
    assert_saved_refused(DS4P_BAD_FILE, "265 tokens but 0 scores");
    start_vocabulary("gpt2", 256);
    assert_saved_refused(DS4P_UNSUPPORTED, "does not name its pre-tokenizer");
    put_merges("tekken", "aaaa");
    assert_saved_refused(DS4P_UNSUPPORTED, "\"tekken\", and ds4-pager has only deepseek-v3, glm4");
    start_vocabulary("gpt2", 256);
    put_merges("qwen2", "aaaa");
    assert_saved_refused(DS4P_BAD_FILE, "merge 2 of 2 is not a pair");
    put_u32(&file, "tokenizer.ggml.eos_token_id", TOKENS);
    assert_saved_refused(DS4P_BAD_FILE, "eos_token_id is 265, but there are 265 tokens");
    builder_start(&file);
    put_text(&file, "tokenizer.ggml.model", "gpt2");
    assert_saved_refused(DS4P_BAD_FILE, "tokenizer.ggml.tokens is missing");
}

static void assert_chat_refused(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                const char *wanted) {
    char *text;
    ds4p_error error;
    assert_error(ds4p_chat_render(tokenizer, chat, &text, &error), &error, DS4P_INVALID, wanted);
    assert_null(text);
}

static void messages_are_read_at_the_callers_stride_and_checked(void **state) {
    (void)state;
    ds4p_tokenizer *tokenizer = open_bpe("qwen2", 256);
    struct {
        ds4p_message message;
        uint64_t later_field;
    } grown[] = {{.message = {.size = sizeof *grown, .role = DS4P_ROLE_SYSTEM}},
                 {.message = {.size = sizeof *grown, .content = "hi"}}};
    ds4p_chat chat = {.size = sizeof chat, .messages = &grown->message, .message_count = 2};
    char *text;
    assert_int_equal(ds4p_chat_render(tokenizer, &chat, &text, NULL), DS4P_OK);
    assert_string_equal(text, "<|im_start|>system\n<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n"
                              "<|im_start|>assistant\n");
    ds4p_free(text);
    memcpy(&grown[1].message.role, &(int){4}, sizeof(int));
    assert_chat_refused(tokenizer, &chat, "message 2 has the role 4");
    chat.think = DS4P_SWITCH_ON;
    assert_chat_refused(tokenizer, &chat, "chatml, has no thinking mode");
    chat.think = DS4P_SWITCH_AUTO;
    chat.message_count = 0;
    assert_chat_refused(tokenizer, &chat, "no messages");
    ds4p_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(markup_is_a_token_only_on_request),
        cmocka_unit_test(bos_is_added_only_if_asked_for_and_customary),
        cmocka_unit_test(structure_is_hidden_but_think_tags_are_shown),
        cmocka_unit_test(any_bytes_round_trip_on_threads_that_share_a_tokenizer),
        cmocka_unit_test(a_missing_byte_becomes_a_replacement_or_an_error),
        cmocka_unit_test(a_misspelled_byte_token_is_ordinary_text),
        cmocka_unit_test(very_long_runs_are_tokenized),
        cmocka_unit_test(a_file_without_a_vocabulary_opens_but_refuses_text),
        cmocka_unit_test(unknown_or_damaged_tokenizers_are_named),
        cmocka_unit_test(messages_are_read_at_the_callers_stride_and_checked),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, remove_scratch_folder);
}
