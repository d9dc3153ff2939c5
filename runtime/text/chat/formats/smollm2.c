/* SmolLM2: ChatML with a default system message, and without tools. */
#include "runtime/text/chat/formats/chatml.h"

#define IDENTITY "You are a helpful AI assistant named SmolLM, trained by Hugging Face"

static void render_turn(struct prompt *prompt, ds4p_role role, const char *content) {
    chatml_start_turn(prompt, role);
    prompt_text(prompt, content);
    chatml_end_turn(prompt);
}

static void render(struct prompt *prompt, const struct conversation *conversation) {
    if (conversation->leading == 0) render_turn(prompt, DS4P_ROLE_SYSTEM, IDENTITY);
    for (size_t i = 0; i < conversation->count; i++)
        render_turn(prompt, conversation->messages[i].role, conversation->messages[i].content);
    chatml_start_turn(prompt, DS4P_ROLE_ASSISTANT);
}

const struct chat_format smollm2_format = {
    .name = "smollm2",
    .template_has = {IDENTITY "<|im_end|>"},
    .render = render,
};
