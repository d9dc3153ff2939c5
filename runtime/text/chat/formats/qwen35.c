/* Qwen3.5, Qwen3.6 and Qwen3.8: ChatML with trimmed messages, reasoning that the prompt opens, and
 * Qwen3-Coder's calls. */
#include "runtime/text/chat/formats/chatml.h"

enum version { QWEN_3_5, QWEN_3_6, QWEN_3_8 };

#define EFFORT_IS "Reasoning effort is set to "

/* Qwen3.8 was trained on these words. It knows no `high`, which is taken for `xhigh`. */
static const char *effort_instruction(const struct conversation *conversation) {
    if (!conversation->in_thinking_mode || conversation->chat.effort == DS4P_EFFORT_MEDIUM)
        return "";
    if (conversation->chat.effort == DS4P_EFFORT_LOW)
        return EFFORT_IS "low. Keep your thinking brief and focused, moving directly to the "
                         "conclusion without unnecessary elaboration.";
    return EFFORT_IS "xhigh. Please think carefully through the task, validate key assumptions, "
                     "consider plausible alternatives, and prioritize correctness, consistency, "
                     "and clarity in the final answer.";
}

/* `gap` is NULL while the system turn has not begun. */
static void begin_system_part(struct prompt *prompt, const char **gap, const char *next_gap) {
    if (*gap)
        prompt_text(prompt, *gap);
    else
        chatml_start_turn(prompt, DS4P_ROLE_SYSTEM);
    *gap = next_gap;
}

/* Takes in the first `count` messages. Writes no turn if it would be empty. */
static void render_system(struct prompt *prompt, const struct conversation *conversation,
                          const char *instruction, size_t count) {
    const char *gap = NULL;
    if (*instruction) begin_system_part(prompt, &gap, "\n\n");
    prompt_text(prompt, instruction);
    if (conversation->listed) {
        begin_system_part(prompt, &gap, "\n\n");
        prompt_text(prompt, "# Tools\n\nYou have access to the following functions:\n\n");
        chatml_render_tool_list(prompt, conversation->listed);
        prompt_markup(prompt, function_tags_lesson);
    }
    for (size_t i = 0; i < count; i++) {
        struct text_range content = trimmed(conversation->messages[i].content);
        if (content.start < content.end) begin_system_part(prompt, &gap, "\n");
        prompt_range(prompt, content);
    }
    if (gap) chatml_end_turn(prompt);
}

static void render_reply(struct prompt *prompt, const struct conversation *conversation,
                         size_t index, enum version version) {
    struct message reply = conversation->messages[index];
    bool keeps = keeps_reasoning(conversation);
    /* It keeps reasoning unless told not to, and looks for none in the content. */
    if (version == QWEN_3_8) {
        keeps = conversation->chat.keep_reasoning != DS4P_SWITCH_OFF;
        if (!reply.reasoning) reply.reasoning = "";
    }
    struct text_range reasoning, content = trimmed(reply.content);
    const char *after_reasoning = chatml_split_reasoning(&reply, &reasoning);
    if (after_reasoning > content.start)
        content.start = after_reasoning < content.end ? after_reasoning : content.end;
    if (keeps || follows_last(conversation, index, 1 << DS4P_ROLE_USER)) {
        prompt_markup(prompt, "<think>\n");
        prompt_range(prompt, trimmed_range(reasoning));
        prompt_markup(prompt, "\n</think>\n\n");
    }
    prompt_range(prompt, content);
    if (!reply.calls) return;
    if (content.start < content.end) prompt_text(prompt, "\n\n");
    write_function_tags(prompt, reply.calls, version == QWEN_3_5 ? SCALARS_PYTHON : SCALARS_JSON);
}

static void render(struct prompt *prompt, const struct conversation *conversation,
                   enum version version) {
    size_t merged = version == QWEN_3_8 ? conversation->leading
                                        : conversation->listed && conversation->leading > 0;
    render_system(prompt, conversation, version == QWEN_3_8 ? effort_instruction(conversation) : "",
                  merged);
    for (size_t i = merged; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_TOOL) {
            chatml_render_result(prompt, conversation, i, trimmed(message->content), "");
            continue;
        }
        chatml_start_turn(prompt, message->role);
        if (message->role == DS4P_ROLE_ASSISTANT)
            render_reply(prompt, conversation, i, version);
        else
            prompt_range(prompt, trimmed(message->content));
        chatml_end_turn(prompt);
    }
    chatml_start_turn(prompt, DS4P_ROLE_ASSISTANT);
    prompt_markup(prompt, conversation->in_thinking_mode ? "<think>\n" : "<think>\n\n</think>\n\n");
}

static void render_qwen3_5(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, QWEN_3_5);
}

static void render_qwen3_6(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, QWEN_3_6);
}

static void render_qwen3_8(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, QWEN_3_8);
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

const struct chat_format qwen3_8_format = {
    .name = "qwen3.8",
    .template_has = {"<function=", EFFORT_IS},
    .thinking = THINKS_BY_DEFAULT,
    .states_low = true,
    .states_medium = true,
    .render = render_qwen3_8,
    .reply = &opened_thinking,
    .calls = &function_tags,
};
