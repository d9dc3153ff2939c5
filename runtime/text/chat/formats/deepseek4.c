#include "runtime/text/chat/chat_format.h"

/* The model was trained on these words. */
static const char absolute_maximum[] =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to "
    "resolve the root cause, rigorously stress-testing your logic against all potential paths, "
    "edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, "
    "considered alternative, and rejected hypothesis to ensure absolutely no assumption is left "
    "unchecked.\n\n";
static const char beyond_maximum[] =
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: "
    "exhaustively decompose the problem into its most fundamental components, trace every causal "
    "chain to its root, and resolve the underlying cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple angles "
    "and are certain that no assumption remains unchecked and no error remains undiscovered.\n\n";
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
    .dialect = DIALECT_DSML,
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
                                                   .after_close = "\n",
                                                   .padding = "",
                                                   .none = "\n"},
    .hallmark = "｜DSML｜",
};

static const struct reply_syntax replies = {.think_close = THINK_CLOSE};

static void render_system(struct prompt *prompt, const struct conversation *conversation) {
    for (size_t i = 0; i < conversation->leading; i++) {
        if (i > 0) prompt_text(prompt, "\n\n");
        prompt_text(prompt, conversation->messages[i].content);
    }
    if (conversation->listed) {
        prompt_text(prompt, "\n\n");
        prompt_markup(prompt, before_tools);
        for (size_t i = 0; i < json_array_size(conversation->listed); i++) {
            if (i > 0) prompt_text(prompt, "\n");
            prompt_json(prompt, json_array_get(conversation->listed, i), 0);
        }
        prompt_text(prompt, after_tools);
    }
    if (conversation->schema) {
        prompt_text(prompt, before_schema);
        prompt_json(prompt, conversation->schema, 0);
    }
}

/* DeepSeek's encoder keeps it all if there are tools. */
static bool shows_reasoning(const struct conversation *conversation, size_t index) {
    const char *reasoning = conversation->messages[index].reasoning;
    if (keeps_reasoning(conversation))
        return conversation->in_thinking_mode || (reasoning && *reasoning);
    if (!conversation->in_thinking_mode) return false;
    if (!conversation->listed)
        return follows_last(conversation, index, 1 << DS4P_ROLE_USER | 1 << DS4P_ROLE_TOOL);
    return conversation->chat.keep_reasoning == DS4P_SWITCH_AUTO ||
           follows_last(conversation, index, 1 << DS4P_ROLE_USER);
}

static void render_reply(struct prompt *prompt, const struct conversation *conversation,
                         size_t index) {
    const struct message *reply = &conversation->messages[index];
    prompt_markup(prompt, "<｜Assistant｜>");
    if (shows_reasoning(conversation, index)) {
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

/* All that is not a reply is part of a turn of the user's. */
static void render_for_user(struct prompt *prompt, const struct message *message) {
    if (message->role == DS4P_ROLE_TOOL) prompt_markup(prompt, "<tool_result>");
    if (message->role == DS4P_ROLE_SYSTEM) prompt_text(prompt, "<system-reminder>\n");
    prompt_text(prompt, message->content);
    if (message->role == DS4P_ROLE_SYSTEM) prompt_text(prompt, "\n</system-reminder>");
    if (message->role == DS4P_ROLE_TOOL) prompt_markup(prompt, "</tool_result>");
}

/* `preambles` has the words, if any, for each effort. */
static void render(struct prompt *prompt, const struct conversation *conversation,
                   const char *const preambles[DS4P_EFFORT_MAX + 1]) {
    if (conversation->in_thinking_mode && preambles[conversation->chat.effort])
        prompt_text(prompt, preambles[conversation->chat.effort]);
    render_system(prompt, conversation);
    bool in_user_turn = false;
    for (size_t i = conversation->leading; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_ASSISTANT) {
            render_reply(prompt, conversation, i);
        } else {
            prompt_markup(prompt, in_user_turn ? "\n\n" : "<｜User｜>");
            render_for_user(prompt, message);
        }
        in_user_turn = message->role != DS4P_ROLE_ASSISTANT;
    }
    prompt_markup(prompt, conversation->in_thinking_mode ? "<｜Assistant｜><think>"
                                                         : "<｜Assistant｜></think>");
}

static void render_first_release(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const preambles[] = {[DS4P_EFFORT_MAX] = absolute_maximum};
    render(prompt, conversation, preambles);
}

static void render_0731(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const preambles[] = {
        [DS4P_EFFORT_HIGH] = absolute_maximum, [DS4P_EFFORT_MAX] = beyond_maximum};
    render(prompt, conversation, preambles);
}

const struct chat_format deepseek4_format = {
    .name = "deepseek4",
    .architecture = "deepseek4",
    .token = "<｜Assistant｜>",
    .template_has = {"｜DSML｜"},
    .fits_any_template = true,
    .starts_with_bos = true,
    .thinking = THINKS_BY_DEFAULT,
    .render = render_first_release,
    .reply = &replies,
    .calls = &dsml,
};

const struct chat_format deepseek4_0731_format = {
    .name = "deepseek4",
    .alias = "deepseek4-0731",
    .architecture = "deepseek4",
    .token = "<｜Assistant｜>",
    .template_has = {"Beyond maximum"},
    .release = "0731",
    .starts_with_bos = true,
    .thinking = THINKS_BY_DEFAULT,
    .render = render_0731,
    .reply = &replies,
    .calls = &dsml,
};
