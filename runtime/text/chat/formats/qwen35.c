/* Qwen3.5 and Qwen3.6: ChatML with trimmed messages, reasoning that the prompt opens, and
 * Qwen3-Coder's calls. */
#include "runtime/text/chat/formats/chatml.h"

/* All that the two differ in: how a call spells true, false and null. */
enum scalars { SCALARS_PYTHON, SCALARS_JSON };

static void write_range(struct prompt *prompt, struct text_range range) {
    prompt_text_part(prompt, range.start, range.end);
}

/* Returns how many messages it has taken in. */
static size_t render_tools(struct prompt *prompt, const struct conversation *conversation) {
    bool has_system = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    chatml_start_turn(prompt, DS4P_ROLE_SYSTEM);
    prompt_text(prompt, "# Tools\n\nYou have access to the following functions:\n\n");
    chatml_render_tool_list(prompt, conversation->listed);
    prompt_markup(prompt, function_tags_lesson);
    struct text_range content = trimmed(has_system ? conversation->messages[0].content : "");
    if (content.start < content.end) prompt_text(prompt, "\n\n");
    write_range(prompt, content);
    chatml_end_turn(prompt);
    return has_system;
}

static void render_calls(struct prompt *prompt, const json_t *calls, enum scalars scalars) {
    struct call_syntax syntax = function_tags;
    struct parameter_syntax parameters = *syntax.parameters;
    if (scalars == SCALARS_JSON) parameters.before_json = parameters.before_text;
    syntax.parameters = &parameters;
    write_calls(prompt, &syntax, calls);
}

static void render_reply(struct prompt *prompt, const struct conversation *conversation,
                         size_t index, enum scalars scalars) {
    const struct message *reply = &conversation->messages[index];
    struct text_range reasoning, content = trimmed(reply->content);
    const char *after_reasoning = chatml_split_reasoning(reply, &reasoning);
    if (after_reasoning > content.start)
        content.start = after_reasoning < content.end ? after_reasoning : content.end;
    if (keeps_reasoning(conversation) || follows_last(conversation, index, 1 << DS4P_ROLE_USER)) {
        prompt_markup(prompt, "<think>\n");
        write_range(prompt, trimmed_range(reasoning));
        prompt_markup(prompt, "\n</think>\n\n");
    }
    write_range(prompt, content);
    if (reply->calls && content.start < content.end) prompt_text(prompt, "\n\n");
    if (reply->calls) render_calls(prompt, reply->calls, scalars);
}

static void render(struct prompt *prompt, const struct conversation *conversation,
                   enum scalars scalars) {
    for (size_t i = conversation->listed ? render_tools(prompt, conversation) : 0;
         i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_TOOL) {
            chatml_render_result(prompt, conversation, i, trimmed(message->content), "");
            continue;
        }
        chatml_start_turn(prompt, message->role);
        if (message->role == DS4P_ROLE_ASSISTANT)
            render_reply(prompt, conversation, i, scalars);
        else
            write_range(prompt, trimmed(message->content));
        chatml_end_turn(prompt);
    }
    chatml_start_turn(prompt, DS4P_ROLE_ASSISTANT);
    prompt_markup(prompt, conversation->in_thinking_mode ? "<think>\n" : "<think>\n\n</think>\n\n");
}

static void render_qwen3_5(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, SCALARS_PYTHON);
}

static void render_qwen3_6(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, SCALARS_JSON);
}

const struct chat_format qwen3_5_format = {
    .name = "qwen3.5",
    .architecture = "qwen35moe",
    .token = "<|im_start|>",
    .template_has = {"<function=", "<think>"},
    .thinking = THINKS_BY_DEFAULT,
    .render = render_qwen3_5,
    .reply = &opened_thinking,
    .calls = &function_tags,
};

const struct chat_format qwen3_6_format = {
    .name = "qwen3.6",
    .architecture = "qwen35moe",
    .template_has = {"<function=", "preserve_thinking"},
    .thinking = THINKS_BY_DEFAULT,
    .render = render_qwen3_6,
    .reply = &opened_thinking,
    .calls = &function_tags,
};
