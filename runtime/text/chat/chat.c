/* Makes a conversation's prompt. */
#include "base/error.h"
#include "runtime/text/chat/chat_format.h"
#include "runtime/text/chat/scanner.h"

uint32_t ds4p_chat_abilities(const ds4p_tokenizer *tokenizer) {
    const struct chat_format *format = tokenizer->chat_format;
    if (!format) return 0;
    return (format->thinking != THINKS_NEVER ? DS4P_CAN_THINK : 0) |
           (format->thinking != THINKS_ALWAYS ? DS4P_CAN_SKIP_THINKING : 0) |
           (format->lacks_switch ? DS4P_LACKS_THINKING_SWITCH : 0) |
           (format->numbers_effort ? DS4P_CAN_NUMBER_EFFORT : 0) |
           (format->calls ? DS4P_CAN_CALL_TOOLS : 0);
}

static void write_reasoning_so_far(struct prompt *prompt, const struct reply_syntax *syntax,
                                   const char *reasoning, bool is_over) {
    const char *padding = syntax->padding ? syntax->padding : "";
    struct span span = {0, strlen(reasoning)};
    if (syntax->padding && is_over) span = span_trimmed(reasoning, span);
    if (syntax->think_open) {
        prompt_markup(prompt, syntax->think_open);
        prompt_text(prompt, padding);
    }
    prompt_text_part(prompt, reasoning + span.start, reasoning + span.end);
    if (!is_over) return;
    prompt_text(prompt, padding);
    prompt_markup(prompt, syntax->think_close);
    prompt_text(prompt, padding);
    prompt_text(prompt, padding);
}

/* A reply that is to be continued, as the model would have written it. */
static void write_reply_so_far(struct prompt *prompt, const struct reply_syntax *syntax,
                               const struct conversation *conversation) {
    const char *reasoning = conversation->reply_reasoning, *text = conversation->reply_start;
    if (conversation->in_thinking_mode && (reasoning || (text && !syntax->has_channels)))
        write_reasoning_so_far(prompt, syntax, reasoning ? reasoning : "", text);
    if (!text) return;
    if (syntax && syntax->text_open) prompt_markup(prompt, syntax->text_open);
    if (syntax && syntax->text_indent) prompt_text(prompt, syntax->text_indent);
    prompt_text(prompt, text);
}

/* `prompt` is the caller's to free even after a failure. */
static ds4p_status write_prompt(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct prompt *prompt, ds4p_error *error) {
    *prompt = (struct prompt){.vocabulary = &tokenizer->vocabulary};
    struct conversation conversation;
    ds4p_status status = conversation_import(tokenizer, chat, &conversation, error);
    if (status == DS4P_OK) {
        if (tokenizer->chat_format->start)
            prompt_markup(prompt, tokenizer->chat_format->start);
        else if (tokenizer->chat_format->starts_with_bos || tokenizer->adds_bos)
            prompt_token(prompt, tokenizer->vocabulary.bos);
        tokenizer->chat_format->render(prompt, &conversation);
        write_reply_so_far(prompt, tokenizer->chat_format->reply, &conversation);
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
