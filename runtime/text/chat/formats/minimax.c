/* MiniMax-M2, which always thinks, and always has a system turn. */
#include "runtime/text/chat/formats/chatml.h"

#define TURN_START "]~b]"
#define TURN_END "[e~[\n"

static const struct call_syntax invocations = {
    .open = "<minimax:tool_call>",
    .between = "",
    .close = "\n</minimax:tool_call>",
    .before_name = "\n<invoke name=\"",
    .after_name = "\">\n",
    .after_arguments = "</invoke>",
    .parameters = &(const struct parameter_syntax){.before_name = "<parameter name=\"",
                                                   .before_text = "\">",
                                                   .close = "</parameter>",
                                                   .after_close = "\n",
                                                   .padding = "",
                                                   .none = ""},
};

static const struct reply_syntax replies = {
    .padding = "\n", .think_close = THINK_CLOSE, .calls_open = "\n"};

static void render_tools(struct prompt *prompt, const json_t *tools) {
    prompt_text(prompt,
                "\n\n# Tools\nYou may call one or more tools to assist with the user query.\n"
                "Here are the tools available in JSONSchema format:\n\n<tools>\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        prompt_text(prompt, "<tool>");
        prompt_json(prompt, json_array_get(tools, i), 0);
        prompt_text(prompt, "</tool>\n");
    }
    prompt_markup(prompt,
                  "</tools>\n\n"
                  "When making tool calls, use XML format to invoke tools and pass parameters:\n\n"
                  "<minimax:tool_call>\n<invoke name=\"tool-name-1\">\n"
                  "<parameter name=\"param-key-1\">param-value-1</parameter>\n"
                  "<parameter name=\"param-key-2\">param-value-2</parameter>\n"
                  "...\n</invoke>\n</minimax:tool_call>");
}

/* Returns how many messages it has taken in. */
static size_t render_system(struct prompt *prompt, const struct conversation *conversation) {
    bool has_system = conversation->leading > 0;
    const char *content = has_system ? conversation->messages[0].content : "";
    prompt_markup(prompt, TURN_START "system\n");
    prompt_text(prompt, *content ? content : "You are a helpful assistant.");
    if (conversation->listed) render_tools(prompt, conversation->listed);
    prompt_markup(prompt, TURN_END);
    return has_system;
}

static void render_reply(struct prompt *prompt, const struct conversation *conversation,
                         size_t index) {
    const struct message *reply = &conversation->messages[index];
    struct text_range reasoning,
        content = {chatml_split_reasoning(reply, &reasoning), strchr(reply->content, '\0')};
    if (content.start != reply->content) {
        reasoning = without_line_breaks(reasoning);
        content = without_line_breaks(content);
    }
    prompt_markup(prompt, TURN_START "ai\n");
    if (reasoning.start < reasoning.end &&
        (keeps_reasoning(conversation) || index >= conversation->after_last[DS4P_ROLE_USER])) {
        prompt_markup(prompt, "<think>\n");
        prompt_range(prompt, reasoning);
        prompt_markup(prompt, "\n</think>\n\n");
    }
    prompt_range(prompt, content);
    if (reply->calls) {
        prompt_text(prompt, "\n");
        write_calls(prompt, &invocations, reply->calls);
    }
    prompt_markup(prompt, TURN_END);
}

/* Neighbouring results share a turn. */
static void render_result(struct prompt *prompt, const struct conversation *conversation,
                          size_t index) {
    const struct message *result = &conversation->messages[index];
    if (index == 0 || result[-1].role != DS4P_ROLE_TOOL) prompt_markup(prompt, TURN_START "tool");
    prompt_markup(prompt, "\n<response>");
    prompt_text(prompt, result->content);
    prompt_markup(prompt, "</response>");
    if (index + 1 == conversation->count || result[1].role != DS4P_ROLE_TOOL)
        prompt_markup(prompt, TURN_END);
}

static void render(struct prompt *prompt, const struct conversation *conversation) {
    for (size_t i = render_system(prompt, conversation); i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_ASSISTANT) {
            render_reply(prompt, conversation, i);
        } else if (message->role == DS4P_ROLE_TOOL) {
            render_result(prompt, conversation, i);
        } else {
            prompt_markup(prompt, message->role == DS4P_ROLE_USER ? TURN_START "user\n"
                                                                  : TURN_START "system\n");
            prompt_text(prompt, message->content);
            prompt_markup(prompt, TURN_END);
        }
    }
    prompt_markup(prompt, TURN_START "ai\n<think>\n");
}

const struct chat_format minimax_m2_format = {
    .name = "minimax-m2",
    .token = "<minimax:tool_call>",
    .template_has = {TURN_START, "<minimax:tool_call>"},
    .start = "]~!b[",
    .thinking = THINKS_ALWAYS,
    .render = render,
    .reply = &replies,
    .calls = &invocations,
};
