/* DeepSeek V4 and V4.1. The latter respells the tags of a call, has a token for system messages,
 * and states its effort as a number. */
#include "runtime/text/chat/chat_format.h"

#include <stdio.h>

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
static const char after_example[] =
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

struct version {
    struct call_syntax calls;
    const char *example; /* of a call, with all that comes before it */
    const char *system;  /* the token that system text follows, or NULL */
};

#define VERSION(CALLS, INVOKE, PARAMETER, SYSTEM)                                                  \
    {.calls = {.dialect = DIALECT_DSML,                                                            \
               .open = "<" CALLS ">",                                                              \
               .between = "",                                                                      \
               .close = "\n</" CALLS ">",                                                          \
               .before_name = "\n<" INVOKE " name=\"",                                             \
               .after_name = "\">\n",                                                              \
               .after_arguments = "</" INVOKE ">",                                                 \
               .parameters =                                                                       \
                   &(const struct parameter_syntax){.before_name = "<" PARAMETER " name=\"",       \
                                                    .before_text = "\" string=\"true\">",          \
                                                    .before_json = "\" string=\"false\">",         \
                                                    .close = "</" PARAMETER ">",                   \
                                                    .after_close = "\n",                           \
                                                    .padding = "",                                 \
                                                    .none = "\n"},                                 \
               .hallmark = "｜DSML｜"},                                                            \
     .example = "## Tools\n\n"                                                                     \
                "You have access to a set of tools to help answer the user's question. You can "   \
                "invoke tools by writing a \"<" CALLS ">\" block like the following:\n\n"          \
                "<" CALLS ">\n"                                                                    \
                "<" INVOKE " name=\"$TOOL_NAME\">\n"                                               \
                "<" PARAMETER " name=\"$PARAMETER_NAME\" string=\"true|false\">"                   \
                "$PARAMETER_VALUE</" PARAMETER ">\n"                                               \
                "...\n"                                                                            \
                "</" INVOKE ">\n"                                                                  \
                "<" INVOKE " name=\"$TOOL_NAME2\">\n"                                              \
                "...\n"                                                                            \
                "</" INVOKE ">\n"                                                                  \
                "</" CALLS ">\n\n",                                                                \
     .system = (SYSTEM)}

static const struct version v4 =
    VERSION("｜DSML｜tool_calls", "｜DSML｜invoke", "｜DSML｜parameter", NULL);
static const struct version v4_1 =
    VERSION("｜DSML｜ calls", "｜DSML｜ invoke", "｜DSML｜ parameter", "<｜System｜>");

struct release {
    const struct version *version;
    const char *preamble;  /* the words for the conversation's effort, or NULL */
    bool result_ends_turn; /* as a question does, so the reasoning before it is dropped */
};

static const struct reply_syntax replies = {.think_close = THINK_CLOSE};

/* V4 joins all the leading messages. V4.1 has the first here, and a turn for each of the others. */
static size_t count_heading(const struct version *version,
                            const struct conversation *conversation) {
    if (!version->system) return conversation->leading;
    for (size_t i = 0; i < conversation->leading; i++)
        if (*conversation->messages[i].content) return i + 1;
    return 0;
}

/* Takes in the first `count` messages. */
static void render_system(struct prompt *prompt, const struct release *release,
                          const struct conversation *conversation, size_t count) {
    const struct version *version = release->version;
    const char *preamble = conversation->in_thinking_mode ? release->preamble : NULL;
    if (version->system && (preamble || count || conversation->listed || conversation->schema))
        prompt_markup(prompt, version->system);
    if (preamble) prompt_text(prompt, preamble);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && !version->system) prompt_text(prompt, "\n\n");
        prompt_text(prompt, conversation->messages[i].content);
    }
    if (conversation->listed) {
        prompt_text(prompt, "\n\n");
        prompt_markup(prompt, version->example);
        prompt_markup(prompt, after_example);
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
static bool shows_reasoning(const struct release *release, const struct conversation *conversation,
                            size_t index) {
    const char *reasoning = conversation->messages[index].reasoning;
    if (keeps_reasoning(conversation))
        return conversation->in_thinking_mode || (reasoning && *reasoning);
    if (!conversation->in_thinking_mode) return false;
    if (!conversation->listed && release->result_ends_turn)
        return follows_last(conversation, index, 1 << DS4P_ROLE_USER | 1 << DS4P_ROLE_TOOL);
    return (conversation->listed && conversation->chat.keep_reasoning == DS4P_SWITCH_AUTO) ||
           follows_last(conversation, index, 1 << DS4P_ROLE_USER);
}

static void render_reply(struct prompt *prompt, const struct release *release,
                         const struct conversation *conversation, size_t index) {
    const struct message *reply = &conversation->messages[index];
    prompt_markup(prompt, "<｜Assistant｜>");
    if (shows_reasoning(release, conversation, index)) {
        prompt_markup(prompt, "<think>");
        if (reply->reasoning) prompt_text(prompt, reply->reasoning);
    }
    prompt_markup(prompt, "</think>");
    prompt_text(prompt, reply->content);
    if (reply->calls) {
        prompt_text(prompt, "\n\n");
        write_calls(prompt, &release->version->calls, reply->calls);
    }
    prompt_token(prompt, prompt->vocabulary->eos);
}

/* In V4, all that is not a reply is part of a turn of the user's. */
static void render_for_user(struct prompt *prompt, const struct message *message) {
    if (message->role == DS4P_ROLE_TOOL) prompt_markup(prompt, "<tool_result>");
    if (message->role == DS4P_ROLE_SYSTEM) prompt_text(prompt, "<system-reminder>\n");
    prompt_text(prompt, message->content);
    if (message->role == DS4P_ROLE_SYSTEM) prompt_text(prompt, "\n</system-reminder>");
    if (message->role == DS4P_ROLE_TOOL) prompt_markup(prompt, "</tool_result>");
}

static void render(struct prompt *prompt, const struct conversation *conversation,
                   const struct release *release) {
    size_t heading = count_heading(release->version, conversation);
    render_system(prompt, release, conversation, heading);
    bool in_user_turn = false;
    for (size_t i = heading; i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_ASSISTANT) {
            render_reply(prompt, release, conversation, i);
            in_user_turn = false;
        } else if (message->role == DS4P_ROLE_SYSTEM && release->version->system) {
            if (!*message->content) continue;
            prompt_markup(prompt, release->version->system);
            prompt_text(prompt, message->content);
            in_user_turn = false;
        } else {
            prompt_markup(prompt, in_user_turn ? "\n\n" : "<｜User｜>");
            render_for_user(prompt, message);
            in_user_turn = true;
        }
    }
    prompt_markup(prompt, conversation->in_thinking_mode ? "<｜Assistant｜><think>"
                                                         : "<｜Assistant｜></think>");
}

static void render_first_release(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const preambles[] = {[DS4P_EFFORT_MAX] = absolute_maximum};
    render(prompt, conversation,
           &(struct release){&v4, preambles[conversation->chat.effort], .result_ends_turn = true});
}

static void render_0731(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const preambles[] = {
        [DS4P_EFFORT_HIGH] = absolute_maximum, [DS4P_EFFORT_MAX] = beyond_maximum};
    render(prompt, conversation,
           &(struct release){&v4, preambles[conversation->chat.effort], .result_ends_turn = true});
}

static void render_numbered(struct prompt *prompt, const struct conversation *conversation,
                            int medium, bool result_ends_turn) {
    const int numbers[] = {[DS4P_EFFORT_DEFAULT] = 75,
                           [DS4P_EFFORT_LOW] = 50,
                           [DS4P_EFFORT_MEDIUM] = medium,
                           [DS4P_EFFORT_HIGH] = 75,
                           [DS4P_EFFORT_MAX] = 100};
    const ds4p_chat *chat = &conversation->chat;
    char preamble[128];
    snprintf(preamble, sizeof preamble,
             "Reasoning Effort: %d (range 1-100, the higher the value, the more thorough the "
             "reasoning)\n\n",
             chat->effort_number ? chat->effort_number : numbers[chat->effort]);
    render(prompt, conversation, &(struct release){&v4_1, preamble, result_ends_turn});
}

static void render_v4_1(struct prompt *prompt, const struct conversation *conversation) {
    render_numbered(prompt, conversation, 62, true);
}

static void render_1017(struct prompt *prompt, const struct conversation *conversation) {
    render_numbered(prompt, conversation, 75, false);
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
    .calls = &v4.calls,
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
    .calls = &v4.calls,
};

const struct chat_format deepseek4_1_format = {
    .name = "deepseek4.1",
    .architecture = "deepseek41",
    .token = "<｜System｜>",
    .template_has = {"<｜DSML｜ calls>"},
    .fits_any_template = true,
    .starts_with_bos = true,
    .thinking = THINKS_BY_DEFAULT,
    .states_low = true,
    .states_medium = true,
    .numbers_effort = true,
    .render = render_v4_1,
    .reply = &replies,
    .calls = &v4_1.calls,
};

const struct chat_format deepseek4_1_1017_format = {
    .name = "deepseek4.1",
    .alias = "deepseek4.1-1017",
    .architecture = "deepseek41",
    .token = "<｜System｜>",
    .template_has = {"<｜DSML｜ calls>", "\"medium\": 75"},
    .release = "1017",
    .starts_with_bos = true,
    .thinking = THINKS_BY_DEFAULT,
    .states_low = true,
    .numbers_effort = true,
    .render = render_1017,
    .reply = &replies,
    .calls = &v4_1.calls,
};
