/* Opens the input as a GGUF file, and uses the tokenizer and the chat format in it. */
#include "ds4pager/engine.h"
#include "tests/fuzz/input.h"

#include <stdlib.h>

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
    ds4p_tokenizer *tokenizer;
    ds4p_error error;
    if (ds4p_tokenizer_open(input_as_file(data, size, 0), &tokenizer, &error) == DS4P_OK)
        use_tokenizer(tokenizer, data, size);
    ds4p_tokenizer_close(tokenizer);
    return 0;
}
