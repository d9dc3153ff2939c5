/* ChatML and Qwen3, whose calls are JSON objects in <tool_call> tags. */
#include "runtime/text/chat/formats/chatml.h"

#include <string.h>
#include <utf8proc.h>

static const struct call_syntax json_in_tags = {
    .open = "<tool_call>",
    .between = "\n</tool_call>\n<tool_call>",
    .close = "\n</tool_call>",
    .before_name = "\n{\"name\": \"",
    .after_name = "\", \"arguments\": ",
    .after_arguments = "}",
};

const struct reply_syntax opened_thinking = {.padding = "\n", .think_close = THINK_CLOSE};

static const struct reply_syntax optional_thinking = {
    .padding = "\n", .think_open = THINK_OPEN, .think_close = THINK_CLOSE};

/* As Python's str.isspace(). */
static bool is_white(utf8proc_int32_t character) {
    const utf8proc_property_t *property = utf8proc_get_property(character);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

struct text_range trimmed(const char *text) {
    return trimmed_range((struct text_range){text, strchr(text, '\0')});
}

struct text_range trimmed_range(struct text_range text) {
    struct text_range range = {text.start, text.start};
    for (const char *at = text.start; at < text.end;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)at, text.end - at, &character);
        bool keeps = length < 0 || !is_white(character);
        if (keeps && range.start == range.end) range.start = at;
        at += length > 0 ? length : 1;
        if (keeps) range.end = at;
    }
    return range;
}

struct text_range without_line_breaks(struct text_range text) {
    while (text.start < text.end && *text.start == '\n') text.start++;
    while (text.start < text.end && text.end[-1] == '\n') text.end--;
    return text;
}

void chatml_start_turn(struct prompt *prompt, ds4p_role role) {
    prompt_markup(prompt, "<|im_start|>");
    prompt_markup(prompt, role_name(role));
    prompt_markup(prompt, "\n");
}

void chatml_end_turn(struct prompt *prompt) {
    prompt_markup(prompt, "<|im_end|>\n");
}

void chatml_render_result(struct prompt *prompt, const struct conversation *conversation,
                          size_t index, struct text_range content, const char *ending) {
    const struct message *messages = conversation->messages;
    if (index > 0 && messages[index - 1].role == DS4P_ROLE_TOOL)
        prompt_text(prompt, "\n");
    else
        chatml_start_turn(prompt, DS4P_ROLE_USER);
    prompt_markup(prompt, "<tool_response>\n");
    prompt_text_part(prompt, content.start, content.end);
    prompt_markup(prompt, "\n</tool_response>");
    if (index + 1 < conversation->count && messages[index + 1].role == DS4P_ROLE_TOOL) return;
    prompt_text(prompt, ending);
    chatml_end_turn(prompt);
}

void chatml_render_tool_list(struct prompt *prompt, const json_t *tools) {
    prompt_markup(prompt, "<tools>");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        prompt_text(prompt, "\n{\"type\": \"function\", \"function\": ");
        prompt_json(prompt, json_array_get(tools, i), 0);
        prompt_text(prompt, "}");
    }
    prompt_markup(prompt, "\n</tools>");
}

const char tools_introduction[] =
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n";

void chatml_introduce_tools(struct prompt *prompt, const json_t *tools) {
    prompt_markup(prompt, tools_introduction);
    chatml_render_tool_list(prompt, tools);
}

/* What follows the last `tag` in [start, end), or all of it. */
static const char *after_last(const char *start, const char *end, const char *tag) {
    for (const char *found; (found = memmem(start, end - start, tag, strlen(tag)));)
        start = found + strlen(tag);
    return start;
}

const char *chatml_split_reasoning(const struct message *reply, struct text_range *reasoning) {
    const char *content = reply->content, *given = reply->reasoning ? reply->reasoning : "";
    *reasoning = (struct text_range){given, strchr(given, '\0')};
    if (reply->reasoning || !strstr(content, "</think>")) return content;
    reasoning->end = strstr(content, "</think>");
    reasoning->start = after_last(content, reasoning->end, "<think>");
    reasoning->start += strspn(reasoning->start, "\n");
    content = after_last(content, strchr(content, '\0'), "</think>");
    return content + strspn(content, "\n");
}

/* Returns how many messages it has taken in. */
static size_t render_tools(struct prompt *prompt, const struct conversation *conversation) {
    bool has_system = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    chatml_start_turn(prompt, DS4P_ROLE_SYSTEM);
    if (has_system) {
        prompt_text(prompt, conversation->messages[0].content);
        prompt_text(prompt, "\n\n");
    }
    chatml_introduce_tools(prompt, conversation->listed);
    prompt_markup(prompt, "\n\nFor each function call, return a json object with function name and "
                          "arguments within <tool_call></tool_call> XML tags:\n<tool_call>\n"
                          "{\"name\": <function-name>, \"arguments\": <args-json-object>}\n"
                          "</tool_call>");
    chatml_end_turn(prompt);
    return has_system;
}

/* Writes the reasoning if the reply keeps it, then the content. Tells whether there is content. */
static bool render_thoughtful_reply(struct prompt *prompt, const struct conversation *conversation,
                                    size_t index) {
    struct text_range reasoning;
    const char *content = chatml_split_reasoning(&conversation->messages[index], &reasoning);
    bool has_content = *content;
    /* A system message that follows must change nothing here. */
    bool is_last = conversation->after_last[DS4P_ROLE_ASSISTANT] == index + 1 &&
                   conversation->after_last[DS4P_ROLE_TOOL] <= index;
    if (keeps_reasoning(conversation) || (follows_last(conversation, index, 1 << DS4P_ROLE_USER) &&
                                          (is_last || reasoning.start < reasoning.end))) {
        prompt_markup(prompt, "<think>\n");
        prompt_range(prompt, without_line_breaks(reasoning));
        prompt_markup(prompt, "\n</think>\n\n");
        content += strspn(content, "\n");
    }
    prompt_text(prompt, content);
    return has_content;
}

static void render_turns(struct prompt *prompt, const struct conversation *conversation,
                         bool has_reasoning) {
    for (size_t i = conversation->listed ? render_tools(prompt, conversation) : 0;
         i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_TOOL) {
            struct text_range content = {message->content, strchr(message->content, '\0')};
            chatml_render_result(prompt, conversation, i, content, "");
            continue;
        }
        chatml_start_turn(prompt, message->role);
        bool has_content = *message->content;
        if (has_reasoning && message->role == DS4P_ROLE_ASSISTANT)
            has_content = render_thoughtful_reply(prompt, conversation, i);
        else
            prompt_text(prompt, message->content);
        if (message->calls && has_content) prompt_text(prompt, "\n");
        if (message->calls) write_calls(prompt, &json_in_tags, message->calls);
        chatml_end_turn(prompt);
    }
    chatml_start_turn(prompt, DS4P_ROLE_ASSISTANT);
}

static void render_chatml(struct prompt *prompt, const struct conversation *conversation) {
    render_turns(prompt, conversation, false);
}

static void render_qwen3(struct prompt *prompt, const struct conversation *conversation) {
    render_turns(prompt, conversation, true);
    if (!conversation->in_thinking_mode) prompt_markup(prompt, "<think>\n\n</think>\n\n");
}

static void render_qwen3_thinking(struct prompt *prompt, const struct conversation *conversation) {
    render_turns(prompt, conversation, true);
    prompt_markup(prompt, "<think>\n");
}

const struct chat_format qwen3_format = {
    .name = "qwen3",
    .template_has = {"<|im_start|>", "enable_thinking"},
    .thinking = THINKS_BY_DEFAULT,
    .render = render_qwen3,
    .reply = &optional_thinking,
    .calls = &json_in_tags,
};

const struct chat_format qwen3_thinking_format = {
    .name = "qwen3-thinking",
    .template_has = {"<|im_start|>assistant\\n<think>"},
    .thinking = THINKS_ALWAYS,
    .render = render_qwen3_thinking,
    .reply = &opened_thinking,
    .calls = &json_in_tags,
};

const struct chat_format chatml_format = {
    .name = "chatml",
    .token = "<|im_start|>",
    .template_has = {"<|im_start|>"},
    .render = render_chatml,
    .calls = &json_in_tags,
};
