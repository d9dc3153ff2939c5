/* A libFuzzer target: opens its input as a model file, and uses the tokenizer in it.
 *
 *     CC=clang CXX=clang++ cmake -B build-fuzz -DDS4P_TESTS=ON \
 *         -DDS4P_SANITIZE=address,undefined,fuzzer-no-link
 *     cmake --build build-fuzz -t fuzz_gguf && build-fuzz/fuzz_gguf FOLDER_OF_SMALL_GGUF_FILES */
#include "ds4pager/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_tokens(const ds4p_tokenizer *tokenizer, ds4p_token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!ds4p_token_text(tokenizer, tokens[i], NULL)) abort();
    ds4p_free(tokens);
}

/* The text is the file's own end, so the fuzzer can shape it to the vocabulary. */
static void use_tokenizer(const ds4p_tokenizer *tokenizer, const uint8_t *data, size_t size) {
    char text[128] = {0};
    size_t length = size < sizeof text ? size : sizeof text - 1;
    for (size_t i = 0; i < length; i++) text[i] = (char)data[size - length + i];
    ds4p_token *tokens;
    size_t count;
    ds4p_tokenize(tokenizer, text, length, DS4P_TOKENIZE_ADD_BOS | DS4P_TOKENIZE_PARSE_SPECIAL,
                  &tokens, &count, NULL);
    check_tokens(tokenizer, tokens, count);

    const ds4p_message messages[] = {
        {.size = sizeof *messages, .content = text},
        {.size = sizeof *messages, .role = DS4P_ROLE_ASSISTANT, .content = text},
        {.size = sizeof *messages, .content = text}};
    ds4p_chat chat = {.size = sizeof chat, .messages = messages, .message_count = 2 + size % 2};
    ds4p_chat_tokenize(tokenizer, &chat, &tokens, &count, NULL);
    check_tokens(tokenizer, tokens, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int file = memfd_create("model", MFD_CLOEXEC);
    if (file < 0 || write(file, data, size) != (ssize_t)size) abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    ds4p_tokenizer *tokenizer;
    ds4p_error error;
    if (ds4p_tokenizer_open(path, &tokenizer, &error) == DS4P_OK)
        use_tokenizer(tokenizer, data, size);
    ds4p_tokenizer_close(tokenizer);
    close(file);
    return 0;
}
