#include "runtime/text/chat/chat_format.h"

#include <stdio.h>
#include <time.h>

static const struct call_syntax call_list = {
    .open = "<tool_call>", /* what the 1B model writes, whatever its system text asks for */
    .open_token = "<|tool_call|>",
    .before_first = "[",
    .between = ", ",
    .close = "]",
    .before_name = "{\"name\": \"",
    .after_name = "\", \"arguments\": ",
    .after_arguments = "}",
};

static void start_turn(struct prompt *prompt, const char *role) {
    prompt_markup(prompt, "<|start_of_role|>");
    prompt_markup(prompt, role);
    prompt_markup(prompt, "<|end_of_role|>");
}

static void end_turn(struct prompt *prompt) {
    prompt_markup(prompt, "<|end_of_text|>\n");
}

static void render_turn(struct prompt *prompt, const struct message *message) {
    start_turn(prompt, role_name(message->role));
    prompt_text(prompt, message->content);
    if (message->calls) write_calls(prompt, &call_list, message->calls);
    end_turn(prompt);
}

static void render_turns(struct prompt *prompt, const struct conversation *conversation,
                         size_t first) {
    for (size_t i = first; i < conversation->count; i++)
        render_turn(prompt, &conversation->messages[i]);
    start_turn(prompt, "assistant");
}

static void render_3_0(struct prompt *prompt, const struct conversation *conversation) {
    render_turns(prompt, conversation, 0);
}

static void render_default_system(struct prompt *prompt, bool has_tools) {
    /* strftime() would name the month in the caller's language. */
    static const char *const months[] = {"January",   "February", "March",    "April",
                                         "May",       "June",     "July",     "August",
                                         "September", "October",  "November", "December"};
    time_t now = time(NULL);
    struct tm today = {0};
    localtime_r(&now, &today);
    char text[192];
    snprintf(text, sizeof text,
             "Knowledge Cutoff Date: April 2024.\nToday's Date: %s %02d, %d.\n"
             "You are Granite, developed by IBM. You are a helpful AI assistant",
             months[today.tm_mon], today.tm_mday, today.tm_year + 1900);
    start_turn(prompt, "system");
    prompt_text(prompt, text);
    if (has_tools)
        prompt_markup(prompt,
                      " with access to the following tools. When a tool is required to answer the "
                      "user's query, respond with <|tool_call|> followed by a JSON list of tools "
                      "used. If a tool does not exist in the provided list of tools, notify the "
                      "user that you do not have the ability to fulfill the request");
    prompt_text(prompt, ".");
    end_turn(prompt);
}

static void render_3_1(struct prompt *prompt, const struct conversation *conversation) {
    bool has_system = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    if (has_system)
        render_turn(prompt, &conversation->messages[0]);
    else
        render_default_system(prompt, conversation->listed);
    if (conversation->listed) {
        json_t *tools = wrap_tools(conversation->listed);
        start_turn(prompt, "tools");
        prompt_json(prompt, tools, 4);
        end_turn(prompt);
        json_decref(tools);
    }
    render_turns(prompt, conversation, has_system);
}

const struct chat_format granite_3_1_format = {
    .name = "granite-3.1",
    .template_has = {"<|start_of_role|>", "Knowledge Cutoff Date"},
    .render = render_3_1,
    .calls = &call_list,
};

const struct chat_format granite_3_0_format = {
    .name = "granite-3.0",
    .alias = "granite",
    .token = "<|start_of_role|>",
    .template_has = {"<|start_of_role|>"},
    .render = render_3_0,
};
