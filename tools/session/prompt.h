/* The prompt: from the command line or a file, into tokens. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"

struct prompt_settings {
    const char *text, *file;
    const char *system;
    int think; /* a ds4p_switch */
    bool binary;
};

extern const struct option_spec prompt_options[];

struct prompt {
    char *text; /* with a NUL after it */
    size_t length;
    ds4p_token *tokens;
    size_t count;
};

static inline bool prompt_has_chat_settings(const struct prompt_settings *settings) {
    return settings->system || settings->think != DS4P_SWITCH_AUTO;
}

/* Fills in the text, from whichever of -p and -f was given. */
enum outcome prompt_read(struct prompt *prompt, const struct prompt_settings *settings);

/* Each of these three fills in the tokens. */
enum outcome prompt_tokenize(struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                             uint32_t flags);
enum outcome prompt_tokenize_chat(struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                                  const struct prompt_settings *settings);
/* `list` is such as "1,2,3", "1 2 3" or "[1, 2, 3]". */
enum outcome prompt_parse_ids(struct prompt *prompt, const char *list, uint32_t vocabulary);

/* The text in the model's chat format, for ds4p_free(). */
enum outcome prompt_render_chat(const struct prompt *prompt, const ds4p_tokenizer *tokenizer,
                                const struct prompt_settings *settings, char **text);

void prompt_discard(struct prompt *prompt);
