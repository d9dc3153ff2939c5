#include "tools/session/prompt.h"

#include "base/bounds.h"
#include "tools/io/files.h"
#include "tools/io/text_file.h"
#include "tools/session/chat_template.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(name) .offset = offsetof(struct prompt_settings, name)

// clang-format off
const struct option_spec prompt_options[] = {
    {{"-p", "--prompt"}, "TEXT", OPTION_TEXT, FIELD(text), .help = "the text"},
    {{"-f", "--file"}, "FILE", OPTION_TEXT, FIELD(file),
     .help = "the text, from a file; - is stdin"},
    {{"--binary"}, NULL, OPTION_FLAG, FIELD(binary),
     .help = "take the file byte for byte, whatever its encoding and line ends"},
    {{"-sys", "--system", "--system-prompt"}, "TEXT", OPTION_TEXT, FIELD(system),
     .help = "a system message"},
    {{"--think"}, "auto|on|off", OPTION_CHOICE, FIELD(think),
     .help = "whether a reasoning model thinks first"},
    OPTIONS_END,
};
// clang-format on

enum outcome prompt_read(struct prompt *prompt, const struct prompt_settings *settings) {
    if (settings->file)
        return (settings->binary ? file_read : text_file_read)(settings->file, &prompt->text,
                                                               &prompt->length);
    prompt->text = strdup(settings->text);
    prompt->length = strlen(settings->text);
    return prompt->text ? DONE : out_of_memory();
}

/* The library's memory is for ds4p_free() alone; a prompt's is always ours. */
static enum outcome adopt_tokens(struct prompt *prompt, ds4p_token *tokens, size_t count) {
    prompt->tokens = calloc(count + 1, sizeof *tokens);
    if (prompt->tokens && count > 0) memcpy(prompt->tokens, tokens, count * sizeof *tokens);
    prompt->count = count;
    ds4p_free(tokens);
    return prompt->tokens ? DONE : out_of_memory();
}

enum outcome prompt_tokenize(struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                             uint32_t flags) {
    ds4p_error error;
    ds4p_token *tokens;
    size_t count;
    TRY(outcome_of(
        ds4p_tokenize(tokenizer, prompt->text, prompt->length, flags, &tokens, &count, &error),
        &error));
    return adopt_tokens(prompt, tokens, count);
}

static enum outcome make_chat(const struct prompt *prompt, const struct prompt_settings *settings,
                              ds4p_message messages[2], ds4p_chat *chat) {
    if (strlen(prompt->text) != prompt->length)
        return failed("%s has a NUL at byte %zu, which a chat message cannot hold. Is it text, in "
                      "UTF-8?",
                      settings->file, strlen(prompt->text));
    size_t count = 0;
    if (settings->system)
        messages[count++] = (ds4p_message){
            .size = sizeof *messages, .role = DS4P_ROLE_SYSTEM, .content = settings->system};
    messages[count++] =
        (ds4p_message){.size = sizeof *messages, .role = DS4P_ROLE_USER, .content = prompt->text};
    *chat = (ds4p_chat){.size = sizeof *chat,
                        .messages = messages,
                        .message_count = count,
                        .think = settings->think};
    return DONE;
}

enum outcome prompt_tokenize_chat(struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                                  const struct prompt_settings *settings) {
    ds4p_message messages[2];
    ds4p_chat chat;
    TRY(make_chat(prompt, settings, messages, &chat));
    chat_template_review_thinking(tokenizer, chat.think);
    ds4p_error error;
    ds4p_token *tokens;
    size_t count;
    TRY(outcome_of(ds4p_chat_tokenize(tokenizer, &chat, &tokens, &count, &error), &error));
    return adopt_tokens(prompt, tokens, count);
}

enum outcome prompt_render_chat(const struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                                const struct prompt_settings *settings, char **text) {
    ds4p_message messages[2];
    ds4p_chat chat;
    TRY(make_chat(prompt, settings, messages, &chat));
    chat_template_review_thinking(tokenizer, chat.think);
    ds4p_error error;
    return outcome_of(ds4p_chat_render(tokenizer, &chat, text, &error), &error);
}

enum outcome prompt_parse_ids(struct prompt *prompt, const char *list, uint32_t vocabulary) {
    static const char separators[] = ", \t\r\n";
    prompt->tokens = calloc(strlen(list) / 2 + 1, sizeof *prompt->tokens);
    if (!prompt->tokens) return out_of_memory();
    list += strspn(list, separators);
    const char *end = list + strlen(list);
    while (end > list && strchr(separators, end[-1])) end--;
    if (*list == '[' && end[-1] == ']') {
        list++;
        end--;
    }
    while ((list += strspn(list, separators)) < end) {
        size_t length = smaller(strcspn(list, separators), end - list);
        unsigned long long id = strtoull(list, NULL, 10);
        if (strspn(list, "0123456789") != length || id >= vocabulary)
            return misused("--tokens takes this model's ids, 0 to %u, as in 1,2,3; not '%.*s'.",
                           vocabulary - 1, (int)length, list);
        prompt->tokens[prompt->count++] = (ds4p_token)id;
        list += length;
    }
    return DONE;
}

void prompt_discard(struct prompt *prompt) {
    free(prompt->text);
    free(prompt->tokens);
}
