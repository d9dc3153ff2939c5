#include "runtime/text/chat/chat_format.h"

static void render_olmoe(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const headings[] = {[DS4P_ROLE_USER] = "<|user|>\n",
                                           [DS4P_ROLE_ASSISTANT] = "<|assistant|>\n",
                                           [DS4P_ROLE_SYSTEM] = "<|system|>\n"};
    for (size_t i = 0; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        prompt_markup(prompt, headings[message->role]);
        prompt_text(prompt, message->content);
        if (message->role == DS4P_ROLE_ASSISTANT) prompt_token(prompt, prompt->vocabulary->eos);
        prompt_markup(prompt, "\n");
    }
    prompt_markup(prompt, headings[DS4P_ROLE_ASSISTANT]);
}

const struct chat_format olmoe_format = {
    .name = "olmoe",
    .architecture = "olmoe",
    .template_has = {"<|user|>", "<|assistant|>"},
    .starts_with_bos = true,
    .render = render_olmoe,
};
