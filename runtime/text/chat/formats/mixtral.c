#include "runtime/text/chat/chat_format.h"

/* There is no system turn: its text goes before the user's message at `system_index`. */
static void render_instructions(struct prompt *prompt, const struct conversation *conversation,
                                const char *open, const char *close, size_t system_index) {
    const struct message *messages = conversation->messages;
    bool has_system = messages[0].role == DS4P_ROLE_SYSTEM;
    for (size_t i = has_system; i < conversation->count; i++) {
        bool is_user = messages[i].role == DS4P_ROLE_USER;
        prompt_markup(prompt, is_user ? open : " ");
        if (has_system && i == system_index) {
            prompt_text(prompt, messages[0].content);
            prompt_text(prompt, "\n\n");
        }
        prompt_text(prompt, messages[i].content);
        if (is_user)
            prompt_markup(prompt, close);
        else
            prompt_token(prompt, prompt->vocabulary->eos);
    }
}

static void render_mixtral(struct prompt *prompt, const struct conversation *conversation) {
    render_instructions(prompt, conversation, " [INST] ", " [/INST]", 1);
}

static void render_mixtral_v3(struct prompt *prompt, const struct conversation *conversation) {
    render_instructions(prompt, conversation, "[INST] ", "[/INST]", conversation->count - 1);
}

const struct chat_format mixtral_v3_format = {
    .name = "mixtral-v3",
    .token = "[INST]",
    .template_has = {"[INST]"},
    .starts_with_bos = true,
    .needs_alternation = true,
    .render = render_mixtral_v3,
};

const struct chat_format mixtral_format = {
    .name = "mixtral",
    .template_has = {"[INST]"},
    .starts_with_bos = true,
    .needs_alternation = true,
    .render = render_mixtral,
};
