/* Finds a file's chat format, and makes a conversation's prompt. */
#include "base/error.h"
#include "runtime/text/chat/chat_format.h"

#include <stdlib.h>
#include <string.h>

/* The first that fits a file is its format. */
static const struct chat_format *const formats[] = {
    &deepseek4_format,   &harmony_format,        &qwen3_6_format,     &qwen3_5_format,
    &qwen3_format,       &qwen3_thinking_format, &qwen3_coder_format, &chatml_format,
    &granite_3_1_format, &granite_3_0_format,    &olmoe_format,       &mixtral_v3_format,
    &mixtral_format,
};

static bool fits(const struct chat_format *format, const struct vocabulary *vocabulary,
                 const char *architecture, const char *template) {
    if (format->architecture && (!architecture || strcmp(architecture, format->architecture) != 0))
        return false;
    if (format->token && !vocabulary_has_markup(vocabulary, format->token)) return false;
    if (!template) return format->token;
    for (size_t i = 0; i < sizeof format->template_has / sizeof *format->template_has; i++)
        if (format->template_has[i] && !strstr(template, format->template_has[i])) return false;
    return true;
}

void chat_detect_format(const struct model_file *file, ds4p_tokenizer *tokenizer) {
    const char *architecture = gguf_string(model_file_value(file, "general.architecture"), 0, NULL);
    const char *template = gguf_string(model_file_value(file, "tokenizer.chat_template"), 0, NULL);
    tokenizer->has_chat_template = template;
    for (size_t i = 0; i < sizeof formats / sizeof formats[0] && !tokenizer->chat_format; i++)
        if (fits(formats[i], &tokenizer->vocabulary, architecture, template))
            tokenizer->chat_format = formats[i];
}

const char *ds4p_chat_format(const ds4p_tokenizer *tokenizer) {
    return tokenizer->chat_format ? tokenizer->chat_format->name : NULL;
}

uint32_t ds4p_chat_abilities(const ds4p_tokenizer *tokenizer) {
    const struct chat_format *format = tokenizer->chat_format;
    if (!format) return 0;
    return (format->thinking != THINKS_NEVER ? DS4P_CAN_THINK : 0) |
           (format->thinking != THINKS_ALWAYS ? DS4P_CAN_SKIP_THINKING : 0) |
           (format->calls ? DS4P_CAN_CALL_TOOLS : 0);
}

/* `prompt` is the caller's to free even after a failure. */
static ds4p_status write_prompt(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct prompt *prompt, ds4p_error *error) {
    *prompt = (struct prompt){.vocabulary = &tokenizer->vocabulary};
    struct conversation conversation;
    ds4p_status status = conversation_import(tokenizer, chat, &conversation, error);
    if (status == DS4P_OK) {
        if (tokenizer->chat_format->starts_with_bos || tokenizer->adds_bos)
            prompt_token(prompt, tokenizer->vocabulary.bos);
        tokenizer->chat_format->render(prompt, &conversation);
        if (conversation.reply_start) prompt_text(prompt, conversation.reply_start);
    }
    conversation_free(&conversation);
    return prompt->is_out_of_memory ? fail_out_of_memory(error) : status;
}

ds4p_status ds4p_chat_tokenize(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                               ds4p_token **tokens, size_t *count, ds4p_error *error) {
    *tokens = NULL;
    *count = 0;
    struct prompt prompt;
    ds4p_status status = write_prompt(tokenizer, chat, &prompt, error);
    struct marked_text text = {prompt.text.items, prompt.text.count, prompt.spans.items,
                               prompt.spans.count};
    if (status == DS4P_OK) status = tokenize_marked(tokenizer, &text, false, tokens, count, error);
    prompt_free(&prompt);
    return status;
}

ds4p_status ds4p_chat_render(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat, char **text,
                             ds4p_error *error) {
    *text = NULL;
    struct prompt prompt;
    ds4p_status status = write_prompt(tokenizer, chat, &prompt, error);
    if (status == DS4P_OK) {
        *text = prompt.text.items;
        prompt.text.items = NULL;
    }
    prompt_free(&prompt);
    return status;
}
