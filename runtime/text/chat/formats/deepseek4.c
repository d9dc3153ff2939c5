#include "runtime/text/chat/chat_format.h"

/* The model was trained on these words. */
static const char most_effort[] =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to "
    "resolve the root cause, rigorously stress-testing your logic against all potential paths, "
    "edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, "
    "considered alternative, and rejected hypothesis to ensure absolutely no assumption is left "
    "unchecked.\n\n";
static const char before_tools[] =
    "## Tools\n\n"
    "You have access to a set of tools to help answer the user's question. You can invoke tools by "
    "writing a \"<｜DSML｜tool_calls>\" block like the following:\n\n"
    "<｜DSML｜tool_calls>\n"
    "<｜DSML｜invoke name=\"$TOOL_NAME\">\n"
    "<｜DSML｜parameter name=\"$PARAMETER_NAME\" "
    "string=\"true|false\">$PARAMETER_VALUE</｜DSML｜parameter>\n"
    "...\n"
    "</｜DSML｜invoke>\n"
    "<｜DSML｜invoke name=\"$TOOL_NAME2\">\n"
    "...\n"
    "</｜DSML｜invoke>\n"
    "</｜DSML｜tool_calls>\n\n"
    "String parameters should be specified as is and set `string=\"true\"`. For all other types "
    "(numbers, booleans, arrays, objects), pass the value in JSON format and set "
    "`string=\"false\"`.\n\n"
    "If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning "
    "inside <think>...</think> BEFORE any tool calls or final response.\n\n"
    "Otherwise, output directly after </think> with tool calls or final response.\n\n"
    "### Available Tool Schemas\n\n";
static const char after_tools[] = "\n\n"
                                  "You MUST strictly follow the above defined tool name and "
                                  "parameter schemas to invoke tool calls.\n";
static const char before_schema[] =
    "\n\n## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n";

static const struct call_syntax dsml = {
    .open = "<｜DSML｜tool_calls>",
    .between = "",
    .close = "\n</｜DSML｜tool_calls>",
    .before_name = "\n<｜DSML｜invoke name=\"",
    .after_name = "\">\n",
    .after_arguments = "</｜DSML｜invoke>",
    .parameters = &(const struct parameter_syntax){.before_name = "<｜DSML｜parameter name=\"",
                                                   .before_text = "\" string=\"true\">",
                                                   .before_json = "\" string=\"false\">",
                                                   .close = "</｜DSML｜parameter>",
                                                   .padding = "",
                                                   .none = "\n"},
    .hallmark = "｜DSML｜",
    .read_call = read_tagged_call,
};

static const struct reply_syntax replies = {
    .start = ZONE_REASONING,
    .markers = {{"</think>", ZONE_REASONING, ZONE_TEXT, false}},
    .think_close = "</think>",
};

static void render_system(struct prompt *prompt, const struct conversation *conversation) {
    if (conversation->thinks && conversation->chat.effort == DS4P_EFFORT_MAX)
        prompt_text(prompt, most_effort);
    const char *separator = "";
    for (size_t i = 0; i < conversation->count; i++) {
        if (conversation->messages[i].role != DS4P_ROLE_SYSTEM) continue;
        prompt_text(prompt, separator);
        prompt_text(prompt, conversation->messages[i].content);
        separator = "\n\n";
    }
    if (conversation->tools) {
        prompt_text(prompt, "\n\n");
        prompt_markup(prompt, before_tools);
        for (size_t i = 0; i < json_array_size(conversation->tools); i++) {
            if (i > 0) prompt_text(prompt, "\n");
            prompt_json(prompt, json_array_get(conversation->tools, i), 0);
        }
        prompt_text(prompt, after_tools);
    }
    if (conversation->schema) {
        prompt_text(prompt, before_schema);
        prompt_json(prompt, conversation->schema, 0);
    }
}

static void render_reply(struct prompt *prompt, const struct conversation *conversation,
                         size_t index) {
    const struct message *reply = &conversation->messages[index];
    unsigned questions = 1 << DS4P_ROLE_USER | 1 << DS4P_ROLE_TOOL;
    prompt_markup(prompt, "<｜Assistant｜>");
    if (conversation->thinks &&
        (conversation->tools || follows_last(conversation, index, questions))) {
        prompt_markup(prompt, "<think>");
        if (reply->reasoning) prompt_text(prompt, reply->reasoning);
    }
    prompt_markup(prompt, "</think>");
    prompt_text(prompt, reply->content);
    if (reply->calls) {
        prompt_text(prompt, "\n\n");
        write_calls(prompt, &dsml, reply->calls);
    }
    prompt_token(prompt, prompt->vocabulary->eos);
}

static void render(struct prompt *prompt, const struct conversation *conversation) {
    render_system(prompt, conversation);
    bool in_user_turn = false;
    for (size_t i = 0; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_SYSTEM) continue;
        if (message->role == DS4P_ROLE_ASSISTANT) {
            render_reply(prompt, conversation, i);
        } else {
            bool is_result = message->role == DS4P_ROLE_TOOL;
            prompt_markup(prompt, in_user_turn ? "\n\n" : "<｜User｜>");
            if (is_result) prompt_markup(prompt, "<tool_result>");
            prompt_text(prompt, message->content);
            if (is_result) prompt_markup(prompt, "</tool_result>");
        }
        in_user_turn = message->role != DS4P_ROLE_ASSISTANT;
    }
    prompt_markup(prompt,
                  conversation->thinks ? "<｜Assistant｜><think>" : "<｜Assistant｜></think>");
}

const struct chat_format deepseek4_format = {
    .name = "deepseek4",
    .architecture = "deepseek4",
    .token = "<｜Assistant｜>",
    .starts_with_bos = true,
    .thinking = THINKS_BY_DEFAULT,
    .render = render,
    .reply = &replies,
    .calls = &dsml,
};
