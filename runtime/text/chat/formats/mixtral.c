#include "runtime/text/chat/chat_format.h"

static void write_joined(struct prompt *prompt, const struct message *messages, size_t start,
                         size_t end) {
    for (size_t i = start; i < end; i++) {
        if (i > start) prompt_text(prompt, "\n\n");
        prompt_text(prompt, messages[i].content);
    }
}

/* Instructions and replies alternate, so all the messages between two replies make one instruction.
 * There is no system turn: the leading ones start the instruction that `system_index` is in. */
static void render_instructions(struct prompt *prompt, const struct conversation *conversation,
                                const char *open, const char *close, size_t system_index) {
    const struct message *messages = conversation->messages;
    size_t count = conversation->count;
    for (size_t start = conversation->leading, end = start; start <= count; start = ++end) {
        while (end < count && messages[end].role != DS4P_ROLE_ASSISTANT) end++;
        bool has_system = conversation->leading && start <= system_index && system_index <= end;
        if (has_system || start < end || end == count) {
            prompt_markup(prompt, open);
            write_joined(prompt, messages, 0, has_system ? conversation->leading : 0);
            if (has_system && start < end) prompt_text(prompt, "\n\n");
            write_joined(prompt, messages, start, end);
            prompt_markup(prompt, close);
        }
        if (end == count) break;
        prompt_markup(prompt, " ");
        prompt_text(prompt, messages[end].content);
        prompt_token(prompt, prompt->vocabulary->eos);
    }
    if (conversation->reply_start) prompt_markup(prompt, " ");
}

static void render_mixtral(struct prompt *prompt, const struct conversation *conversation) {
    render_instructions(prompt, conversation, " [INST] ", " [/INST]", conversation->leading);
}

/* Its template moves the system text to the last question, which changes all after the first. */
static void render_mixtral_v3(struct prompt *prompt, const struct conversation *conversation) {
    size_t after_question = conversation->after_last[DS4P_ROLE_USER];
    bool stays = keeps_reasoning(conversation) || after_question == 0;
    render_instructions(prompt, conversation, "[INST] ", "[/INST]",
                        stays ? conversation->leading : after_question - 1);
}

const struct chat_format mixtral_v3_format = {
    .name = "mixtral-v3",
    .alias = "mistral-v3",
    .is_told_by_token = true,
    .token = "[INST]",
    .template_has = {"[INST]"},
    .starts_with_bos = true,
    .render = render_mixtral_v3,
};

const struct chat_format mixtral_format = {
    .name = "mixtral",
    .alias = "mistral-v1",
    .template_has = {"[INST]"},
    .starts_with_bos = true,
    .render = render_mixtral,
};
