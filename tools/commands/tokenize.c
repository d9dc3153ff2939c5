/* ds4-pager tokenize: text to ids. */
#include "tools/cli/command.h"
#include "tools/io/safe_text.h"
#include "tools/session/chat_template.h"
#include "tools/session/model_source.h"
#include "tools/session/prompt.h"

#include <stdio.h>
#include <unistd.h>

struct settings {
    struct model_source model;
    struct prompt_settings prompt;
    bool chat, render, json, no_bos, no_parse_special;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{"--chat"}, NULL, OPTION_FLAG, FIELD(chat),
     .help = "put the text in the chat format, as `run` does"},
    {{"--render"}, NULL, OPTION_FLAG, FIELD(render),
     .help = "print that prompt as text, not ids; implies --chat"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print the ids as a JSON array"},
    {{"--no-bos"}, NULL, OPTION_FLAG, FIELD(no_bos),
     .help = "leave out the token that begins a prompt"},
    {{"--no-parse-special"}, NULL, OPTION_FLAG, FIELD(no_parse_special),
     .help = "keep a control token's spelling as text"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(model)},
    {"Text", prompt_options, FIELD(prompt)},
    {"Tokens", options, 0},
    {0},
};

static enum outcome check_settings(const struct settings *settings) {
    bool chat = settings->chat || settings->render;
    TRY(model_source_check(&settings->model));
    if (!settings->prompt.text == !settings->prompt.file)
        return misused("give one text: -p TEXT or -f FILE.");
    if (!chat && prompt_has_chat_settings(&settings->prompt))
        return misused("--system and --think belong to the chat format. Add --chat.");
    if (chat && (settings->no_bos || settings->no_parse_special))
        return misused("--no-bos and --no-parse-special are for plain text, not the chat format.");
    if (settings->render && settings->json)
        return misused("--render prints text and --json prints ids. Choose one.");
    return DONE;
}

/* Byte for byte, except on a terminal. */
static enum outcome print_rendered(const struct settings *settings, const struct prompt *prompt,
                                   const ds4p_tokenizer *tokenizer) {
    char *text;
    TRY(prompt_render_chat(prompt, tokenizer, &settings->prompt, &text));
    if (isatty(STDOUT_FILENO)) {
        safe_text_print(text, stdout);
        putchar('\n');
    } else {
        fputs(text, stdout);
    }
    ds4p_free(text);
    return DONE;
}

static enum outcome print_ids(const struct settings *settings, struct prompt *prompt,
                              const ds4p_tokenizer *tokenizer) {
    uint32_t flags = (settings->no_bos ? 0 : DS4P_TOKENIZE_ADD_BOS) |
                     (settings->no_parse_special ? 0 : DS4P_TOKENIZE_PARSE_SPECIAL);
    TRY(settings->chat ? prompt_tokenize_chat(prompt, tokenizer, &settings->prompt)
                       : prompt_tokenize(prompt, tokenizer, flags));
    if (settings->json) putchar('[');
    for (size_t i = 0; i < prompt->count; i++)
        printf("%s%d", i == 0 ? "" : settings->json ? ", " : " ", prompt->tokens[i]);
    puts(settings->json ? "]" : "");
    return DONE;
}

static enum outcome tokenize(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(check_settings(settings));
    struct prompt prompt = {0};
    ds4p_tokenizer *tokenizer = NULL;
    enum outcome outcome = prompt_read(&prompt, &settings->prompt);
    if (outcome == DONE) outcome = model_source_open_tokenizer(&settings->model, &tokenizer);
    if (outcome == DONE)
        outcome = settings->render ? print_rendered(settings, &prompt, tokenizer)
                                   : print_ids(settings, &prompt, tokenizer);
    if (outcome == DONE && (settings->chat || settings->render)) chat_template_review(tokenizer);
    ds4p_tokenizer_close(tokenizer);
    prompt_discard(&prompt);
    return outcome;
}

const struct command tokenize_command = {
    .name = "tokenize",
    .summary = "Turn text into token ids",
    .usage = "-m MODEL -p TEXT [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = tokenize,
};
