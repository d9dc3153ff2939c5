/* Harmony, the format of gpt-oss. Every message has a header, whose channel says whether it is
 * reasoning (analysis), a call or a remark before one (commentary), or the answer (final). */
#include "runtime/text/chat/chat_format.h"
#include "runtime/text/chat/formats/harmony_tools.h"

#include <time.h>

#define BODY "<|message|>"

/* ---- Replies ---- */

static const struct reply_syntax channels = {
    .has_channels = true,
    .think_open = "<|channel|>analysis" BODY,
    .think_close = "<|end|><|start|>assistant",
    .text_open = "<|channel|>final" BODY,
    .calls_open = "<|channel|>commentary",
};

/* A call ends the reply, with a token that the parser never sees. */
static const struct call_syntax addressed_calls = {
    .open = " to=functions.",
    .close = "",
    .before_name = "",
    .after_name = " <|constrain|>json" BODY,
    .after_arguments = "",
    .is_addressed = true,
};

/* ---- Prompts ---- */

static void write_message(struct prompt *prompt, const char *header, const char *text) {
    prompt_markup(prompt, header);
    prompt_markup(prompt, BODY);
    prompt_text(prompt, text);
    prompt_markup(prompt, "<|end|>");
}

static void render_system(struct prompt *prompt, const struct conversation *conversation) {
    char date[32] = "";
    struct tm today;
    if (localtime_r(&(time_t){time(NULL)}, &today)) strftime(date, sizeof date, "%Y-%m-%d", &today);
    ds4p_effort effort = conversation->chat.effort;
    prompt_markup(prompt, "<|start|>system" BODY "You are ChatGPT, a large language model trained "
                          "by OpenAI.\nKnowledge cutoff: 2024-06\nCurrent date: ");
    prompt_text(prompt, date);
    prompt_text(prompt, "\n\nReasoning: ");
    prompt_text(prompt, effort == DS4P_EFFORT_LOW    ? "low"
                        : effort >= DS4P_EFFORT_HIGH ? "high"
                                                     : "medium");
    prompt_text(prompt, "\n\n# Valid channels: analysis, commentary, final. Channel must be "
                        "included for every message.");
    if (conversation->listed)
        prompt_text(prompt,
                    "\nCalls to these tools must go to the commentary channel: 'functions'.");
    prompt_markup(prompt, "<|end|>");
}

/* What other formats call the system's text is the developer's here. `tools` may be NULL. */
static void render_developer(struct prompt *prompt, const char *instructions, const json_t *tools) {
    if (!*instructions && !tools) return;
    prompt_markup(prompt, "<|start|>developer" BODY);
    if (*instructions) {
        prompt_text(prompt, "# Instructions\n\n");
        prompt_text(prompt, instructions);
        prompt_text(prompt, "\n\n");
    }
    if (tools) harmony_declare_tools(prompt, tools);
    prompt_markup(prompt, "<|end|>");
}

static void render_result(struct prompt *prompt, const char *tool, const char *content) {
    json_t *text = json_string_nocheck(content);
    prompt_markup(prompt, "<|start|>functions.");
    prompt_text(prompt, tool);
    prompt_markup(prompt, " to=assistant<|channel|>commentary" BODY);
    prompt_json(prompt, text, 0);
    prompt_markup(prompt, "<|end|>");
    json_decref(text);
}

#define ANALYSIS "<|start|>assistant<|channel|>analysis"

static bool has_reasoning(const struct message *reply) {
    return reply->reasoning && *reply->reasoning;
}

/* The template takes a remark before a call for reasoning, if there is no other. */
static void render_deliberation(struct prompt *prompt, const struct message *reply,
                                bool is_as_written) {
    if (has_reasoning(reply)) write_message(prompt, ANALYSIS, reply->reasoning);
    if (*reply->content)
        write_message(prompt,
                      has_reasoning(reply) || is_as_written
                          ? "<|start|>assistant<|channel|>commentary"
                          : ANALYSIS,
                      reply->content);
}

/* The template orders a call's header otherwise than the model does, and spaces its JSON. */
static void render_call(struct prompt *prompt, const json_t *call, bool is_as_written) {
    prompt_markup(prompt, is_as_written ? "<|start|>assistant<|channel|>commentary to=functions."
                                        : "<|start|>assistant to=functions.");
    prompt_text(prompt, member_text(call, "name"));
    prompt_markup(prompt,
                  is_as_written ? addressed_calls.after_name : "<|channel|>commentary json" BODY);
    write_arguments(prompt, call, !is_as_written);
    prompt_markup(prompt, "<|call|>");
}

/* The model makes one call at a time, so each of several is followed by its own result, unless that
 * would change an earlier prompt. Returns how many results it has taken in. */
static size_t render_calls(struct prompt *prompt, const struct conversation *conversation,
                           size_t index) {
    const json_t *calls = conversation->messages[index].calls;
    size_t next = index + 1;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        render_call(prompt, call, keeps_reasoning(conversation));
        if (!keeps_reasoning(conversation) && next < conversation->count &&
            conversation->messages[next].role == DS4P_ROLE_TOOL)
            render_result(prompt, member_text(call, "name"),
                          conversation->messages[next++].content);
    }
    return next - index - 1;
}

/* What led to calls is kept only until there is an answer. */
static size_t first_with_reasoning(const struct conversation *conversation) {
    for (size_t i = conversation->count; i > 0 && !keeps_reasoning(conversation); i--) {
        const struct message *message = &conversation->messages[i - 1];
        if (message->role == DS4P_ROLE_ASSISTANT && !message->calls) return i;
    }
    return 0;
}

static void render(struct prompt *prompt, const struct conversation *conversation) {
    const struct message *messages = conversation->messages;
    bool has_system = messages[0].role == DS4P_ROLE_SYSTEM;
    render_system(prompt, conversation);
    render_developer(prompt, has_system ? messages[0].content : "", conversation->listed);
    size_t reasons_from = first_with_reasoning(conversation), answered = 0;
    const json_t *calls = NULL;
    for (size_t i = has_system; i < conversation->count; i++) {
        const struct message *message = &messages[i];
        if (message->calls) {
            if (i >= reasons_from)
                render_deliberation(prompt, message, keeps_reasoning(conversation));
            calls = message->calls;
            answered = render_calls(prompt, conversation, i);
            i += answered;
        } else if (message->role == DS4P_ROLE_ASSISTANT) {
            if (i >= reasons_from && has_reasoning(message))
                write_message(prompt, ANALYSIS, message->reasoning);
            write_message(prompt, "<|start|>assistant<|channel|>final", message->content);
        } else if (message->role == DS4P_ROLE_USER) {
            write_message(prompt, "<|start|>user", message->content);
        } else if (message->role == DS4P_ROLE_SYSTEM) {
            render_developer(prompt, message->content, NULL);
        } else {
            const char *tool = member_text(json_array_get(calls, answered++), "name");
            render_result(prompt, tool ? tool : "unknown", message->content);
        }
    }
    prompt_markup(prompt, "<|start|>assistant");
}

const struct chat_format harmony_format = {
    .name = "harmony",
    .alias = "gpt-oss",
    .token = "<|channel|>",
    .template_has = {"<|channel|>", "<|start|>"},
    .thinking = THINKS_ALWAYS,
    .states_low = true,
    .states_medium = true,
    .render = render,
    .reply = &channels,
    .calls = &addressed_calls,
};
