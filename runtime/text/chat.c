/* Finds a file's chat format, checks a conversation against it, and makes the prompt. */
#include "offload/error.h"
#include "runtime/text/chat_format.h"

#include <stdlib.h>
#include <string.h>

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

void chat_detect_format(const struct gguf *gguf, ds4p_tokenizer *tokenizer) {
    const char *architecture = gguf_string(gguf_find(gguf, "general.architecture"), 0, NULL);
    const char *template = gguf_string(gguf_find(gguf, "tokenizer.chat_template"), 0, NULL);
    tokenizer->has_chat_template = template;
    for (size_t i = 0; i < chat_format_count && !tokenizer->chat_format; i++)
        if (fits(&chat_formats[i], &tokenizer->vocabulary, architecture, template))
            tokenizer->chat_format = &chat_formats[i];
}

const char *ds4p_chat_format(const ds4p_tokenizer *tokenizer) {
    return tokenizer->chat_format ? tokenizer->chat_format->name : NULL;
}

static ds4p_status check_format(const ds4p_tokenizer *tokenizer, ds4p_error *error) {
    if (!tokenizer->encoder) return fail_no_vocabulary(error);
    if (tokenizer->chat_format) return DS4P_OK;
    return fail(error, DS4P_UNSUPPORTED, "%s. Write the whole prompt yourself, with --raw.",
                tokenizer->has_chat_template
                    ? "the model's chat template is none of those in docs/models.md"
                    : "the model has no chat template");
}

static ds4p_status choose_thinking(const struct chat_format *format, ds4p_switch think,
                                   bool *thinks, ds4p_error *error) {
    if ((unsigned)think > DS4P_OFF)
        return fail(error, DS4P_INVALID, "`think` is %d. Set it to a ds4p_switch.", (int)think);
    if (think == DS4P_ON && format->thinking == THINKS_NEVER)
        return fail(error, DS4P_INVALID,
                    "this model's chat format, %s, has no thinking mode. Leave out --think.",
                    format->name);
    if (think == DS4P_OFF && format->thinking == THINKS_ALWAYS)
        return fail(error, DS4P_INVALID,
                    "this model always thinks. Leave out --think, or use its Instruct variant.");
    *thinks = think != DS4P_OFF && format->thinking != THINKS_NEVER;
    return DS4P_OK;
}

static ds4p_status import_messages(const ds4p_chat *chat, ds4p_message *messages,
                                   ds4p_error *error) {
    for (size_t i = 0; i < chat->message_count; i++) {
        const char *theirs = (const char *)chat->messages + i * chat->messages->size;
        TRY(struct_import(&messages[i], sizeof *messages, theirs, error));
        if ((unsigned)messages[i].role > DS4P_ROLE_SYSTEM)
            return fail(error, DS4P_INVALID, "message %zu has the role %d. Set it to a ds4p_role.",
                        i + 1, (int)messages[i].role);
        if (!messages[i].content) messages[i].content = "";
    }
    return DS4P_OK;
}

static bool alternates(const struct conversation *conversation) {
    size_t first = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    for (size_t i = first; i < conversation->count; i++)
        if (conversation->messages[i].role !=
            ((i - first) % 2 ? DS4P_ROLE_ASSISTANT : DS4P_ROLE_USER))
            return false;
    return (conversation->count - first) % 2 == 1;
}

static ds4p_status render(const ds4p_tokenizer *tokenizer, const struct conversation *conversation,
                          struct prompt *prompt, ds4p_error *error) {
    const struct chat_format *format = tokenizer->chat_format;
    if (format->needs_alternation && !alternates(conversation))
        return fail(
            error, DS4P_INVALID,
            "this model's chat format, %s, cannot express these %zu messages. After one "
            "optional system message, alternate user and assistant, the user first and last.",
            format->name, conversation->count);
    if (format->starts_with_bos || tokenizer->adds_bos)
        prompt_token(prompt, tokenizer->vocabulary.bos);
    format->render(prompt, conversation);
    return prompt->is_out_of_memory ? fail_out_of_memory(error) : DS4P_OK;
}

/* `prompt` is the caller's to free even after a failure. */
static ds4p_status write_prompt(const ds4p_tokenizer *tokenizer, const ds4p_chat *theirs,
                                struct prompt *prompt, ds4p_error *error) {
    *prompt = (struct prompt){.vocabulary = &tokenizer->vocabulary};
    ds4p_chat chat;
    TRY(struct_import(&chat, sizeof chat, theirs, error));
    TRY(check_format(tokenizer, error));
    if (chat.message_count == 0 || !chat.messages)
        return fail(error, DS4P_INVALID, "the chat has no messages. Give it at least one.");
    struct conversation conversation = {.count = chat.message_count};
    TRY(choose_thinking(tokenizer->chat_format, chat.think, &conversation.thinks, error));

    ds4p_message *messages = calloc(chat.message_count, sizeof *messages);
    if (!messages) return fail_out_of_memory(error);
    conversation.messages = messages;
    ds4p_status status = import_messages(&chat, messages, error);
    if (status == DS4P_OK) status = render(tokenizer, &conversation, prompt, error);
    free(messages);
    return status;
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
