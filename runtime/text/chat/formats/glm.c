/* GLM-4.5, 4.6, 4.7 and 5.3. A turn has no end of its own: the next role's token ends it. 4.7 drops
 * the line breaks between tags, and opens the reasoning in the prompt. 5.3 also states an effort,
 * and keeps earlier reasoning as it was written. */
#include "runtime/text/chat/formats/chatml.h"

#define NO_THINKING "/nothink"

#define KEYED_CALLS(line)                                                                          \
    {.dialect = DIALECT_KEYED,                                                                     \
     .open = "<tool_call>",                                                                        \
     .between = "</tool_call>" line "<tool_call>",                                                 \
     .close = "</tool_call>",                                                                      \
     .before_name = "",                                                                            \
     .after_name = (line),                                                                         \
     .after_arguments = "",                                                                        \
     .parameters =                                                                                 \
         &(const struct parameter_syntax){.before_name = "<arg_key>",                              \
                                          .before_text = "</arg_key>" line "<arg_value>",          \
                                          .close = "</arg_value>",                                 \
                                          .after_close = (line),                                   \
                                          .padding = "",                                           \
                                          .none = ""}}

static const struct call_syntax calls_in_lines = KEYED_CALLS("\n"),
                                calls_in_a_row = KEYED_CALLS("");

static const struct reply_syntax own_thinking = {
    .padding = "", .think_open = "\n" THINK_OPEN, .think_close = THINK_CLOSE, .text_indent = "\n"};
static const struct reply_syntax prompted_thinking = {.padding = "", .think_close = THINK_CLOSE};
static const struct reply_syntax verbatim_thinking = {.think_close = THINK_CLOSE};

struct layout {
    const char *line; /* between tags */
    const struct call_syntax *calls;
    const char *no_reasoning;
    bool asks_not_to_think; /* after each of the user's messages */
    bool lists_bare_tools;  /* without {"type": "function"} around each */
    bool keeps_verbatim;    /* earlier reasoning: untrimmed, and unless it is told not to */
};

static void write_line(struct prompt *prompt, const struct layout *layout, const char *markup) {
    prompt_text(prompt, layout->line);
    prompt_markup(prompt, markup);
}

static void list_bare_tools(struct prompt *prompt, const json_t *tools) {
    prompt_markup(prompt, tools_introduction);
    prompt_markup(prompt, "<tools>\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        prompt_json(prompt, json_array_get(tools, i), 0);
        prompt_text(prompt, "\n");
    }
    prompt_markup(prompt, "</tools>");
}

static void render_tools(struct prompt *prompt, const struct layout *layout, const json_t *tools) {
    prompt_markup(prompt, "<|system|>\n");
    (layout->lists_bare_tools ? list_bare_tools : chatml_introduce_tools)(prompt, tools);
    prompt_markup(prompt, "\n\nFor each function call, output the function name and arguments "
                          "within the following XML format:\n<tool_call>{function-name}");
    write_line(prompt, layout, "<arg_key>{arg-key-1}</arg_key>");
    write_line(prompt, layout, "<arg_value>{arg-value-1}</arg_value>");
    write_line(prompt, layout, "<arg_key>{arg-key-2}</arg_key>");
    write_line(prompt, layout, "<arg_value>{arg-value-2}</arg_value>");
    write_line(prompt, layout, "...");
    write_line(prompt, layout, "</tool_call>");
}

static void render_reply(struct prompt *prompt, const struct layout *layout,
                         const struct conversation *conversation, size_t index) {
    const struct message *reply = &conversation->messages[index];
    struct text_range reasoning, content = trimmed(chatml_split_reasoning(reply, &reasoning));
    bool keeps = keeps_reasoning(conversation);
    if (layout->keeps_verbatim) {
        keeps = conversation->chat.keep_reasoning != DS4P_SWITCH_OFF;
        if (!reply->reasoning && strstr(reply->content, THINK_CLOSE))
            while (reasoning.start > reply->content && reasoning.start[-1] == '\n')
                reasoning.start--;
    }
    if (reasoning.start < reasoning.end &&
        (keeps || index >= conversation->after_last[DS4P_ROLE_USER])) {
        write_line(prompt, layout, THINK_OPEN);
        prompt_range(prompt, layout->keeps_verbatim ? reasoning : trimmed_range(reasoning));
        prompt_markup(prompt, THINK_CLOSE);
    } else {
        write_line(prompt, layout, layout->no_reasoning);
    }
    if (content.start < content.end) prompt_text(prompt, layout->line);
    prompt_range(prompt, content);
    if (!reply->calls) return;
    prompt_text(prompt, layout->line);
    write_calls(prompt, layout->calls, reply->calls);
}

/* The request is a token, and is not made twice. */
static void render_without_thinking(struct prompt *prompt, const char *content) {
    size_t length = strlen(content), request = strlen(NO_THINKING);
    if (length >= request && strcmp(content + length - request, NO_THINKING) == 0)
        length -= request;
    prompt_text_part(prompt, content, content + length);
    prompt_markup(prompt, NO_THINKING);
}

static void render_turns(struct prompt *prompt, const struct layout *layout,
                         const struct conversation *conversation) {
    static const char *const headings[] = {[DS4P_ROLE_USER] = "<|user|>",
                                           [DS4P_ROLE_ASSISTANT] = "<|assistant|>",
                                           [DS4P_ROLE_SYSTEM] = "<|system|>",
                                           [DS4P_ROLE_TOOL] = "<|observation|>"};
    if (conversation->listed) render_tools(prompt, layout, conversation->listed);
    for (size_t i = 0; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role != DS4P_ROLE_TOOL || i == 0 || message[-1].role != DS4P_ROLE_TOOL)
            prompt_markup(prompt, headings[message->role]);
        if (message->role == DS4P_ROLE_ASSISTANT) {
            render_reply(prompt, layout, conversation, i);
            continue;
        }
        if (message->role == DS4P_ROLE_TOOL) write_line(prompt, layout, "<tool_response>");
        prompt_text(prompt, layout->line);
        if (message->role == DS4P_ROLE_USER && layout->asks_not_to_think)
            render_without_thinking(prompt, message->content);
        else
            prompt_text(prompt, message->content);
        if (message->role == DS4P_ROLE_TOOL) write_line(prompt, layout, "</tool_response>");
    }
    prompt_markup(prompt, headings[DS4P_ROLE_ASSISTANT]);
    if (!conversation->in_thinking_mode) write_line(prompt, layout, layout->no_reasoning);
}

static void render_glm_4_5(struct prompt *prompt, const struct conversation *conversation) {
    struct layout layout = {"\n", &calls_in_lines, THINK_OPEN THINK_CLOSE,
                            .asks_not_to_think = !conversation->in_thinking_mode};
    render_turns(prompt, &layout, conversation);
}

static void render_glm_4_7(struct prompt *prompt, const struct conversation *conversation) {
    struct layout layout = {"", &calls_in_a_row, THINK_CLOSE, .asks_not_to_think = false};
    render_turns(prompt, &layout, conversation);
    if (conversation->in_thinking_mode) prompt_markup(prompt, THINK_OPEN);
}

/* The template takes every effort but these two for the highest. It cannot turn thinking off, so we
 * ask for the least, and close the reasoning as it does in an earlier reply that had none. */
static void render_glm_5_3(struct prompt *prompt, const struct conversation *conversation) {
    ds4p_effort effort =
        conversation->in_thinking_mode ? conversation->chat.effort : DS4P_EFFORT_LOW;
    prompt_markup(prompt, "<|system|>Reasoning Effort: ");
    prompt_text(prompt, effort == DS4P_EFFORT_LOW    ? "Low"
                        : effort == DS4P_EFFORT_HIGH ? "High"
                                                     : "Max");
    struct layout layout = {"", &calls_in_a_row, THINK_OPEN THINK_CLOSE, .lists_bare_tools = true,
                            .keeps_verbatim = true};
    render_turns(prompt, &layout, conversation);
    if (conversation->in_thinking_mode) prompt_markup(prompt, THINK_OPEN);
}

const struct chat_format glm_4_5_format = {
    .name = "glm-4.5",
    .token = "<|observation|>",
    .template_has = {"<arg_key>", NO_THINKING},
    .start = "[gMASK]<sop>",
    .thinking = THINKS_BY_DEFAULT,
    .render = render_glm_4_5,
    .reply = &own_thinking,
    .calls = &calls_in_lines,
};

const struct chat_format glm_4_7_format = {
    .name = "glm-4.7",
    .template_has = {"[gMASK]<sop>", "</arg_key><arg_value>"},
    .start = "[gMASK]<sop>",
    .thinking = THINKS_BY_DEFAULT,
    .render = render_glm_4_7,
    .reply = &prompted_thinking,
    .calls = &calls_in_a_row,
};

const struct chat_format glm_5_3_format = {
    .name = "glm-5.3",
    .architecture = "glm5-next",
    .early_architecture = "glm5next",
    .token = "<|observation|>",
    .template_has = {"</arg_key><arg_value>", "in ['low', 'high']"},
    .fits_any_template = true,
    .start = "[gMASK]<sop>",
    .thinking = THINKS_BY_DEFAULT,
    .lacks_switch = true,
    .states_low = true,
    .render = render_glm_5_3,
    .reply = &verbatim_thinking,
    .calls = &calls_in_a_row,
};
