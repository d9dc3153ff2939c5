/* Harmony, the format of gpt-oss. Every message has a header, whose channel says whether it is
 * reasoning (analysis), a call or a remark before one (commentary), or the answer (final). */
#include "runtime/text/chat/chat_format.h"
#include "runtime/text/chat/formats/harmony_tools.h"

#include <string.h>
#include <time.h>

#define BODY "<|message|>"

/* ---- Replies ---- */

static const struct reply_syntax channels = {
    .start = ZONE_OPENING,
    .markers = {{"<|channel|>", ZONE_OPENING, ZONE_HIDDEN, true},
                {"analysis" BODY, ZONE_HIDDEN, ZONE_REASONING, false},
                {BODY, ZONE_HIDDEN, ZONE_TEXT, false},
                {"<|end|>", ZONE_REASONING | ZONE_TEXT, ZONE_HIDDEN, false}},
    .think_open = "<|channel|>analysis" BODY,
    .think_close = "<|end|><|start|>assistant",
    .text_open = "<|channel|>final" BODY,
    .calls_open = "<|channel|>commentary",
};

/* The rest of the header varies: the channel may come after the name, and the type be missing. */
static json_t *read_addressed_call(const struct call_syntax *syntax, const json_t *tools,
                                   const char **at) {
    (void)syntax, (void)tools;
    const char *name = *at, *body = strstr(name, BODY);
    if (!body) return NULL;
    *at = body + strlen(BODY);
    return json_pack("{ss% so}", "name", name, strcspn(name, "<" WHITE_SPACE), "arguments",
                     read_json_value(at));
}

/* A call ends the reply, with a token that the parser never sees. */
static const struct call_syntax addressed_calls = {
    .open = " to=functions.",
    .close = "",
    .before_name = "",
    .after_name = " <|constrain|>json" BODY,
    .after_arguments = "",
    .read_call = read_addressed_call,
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
    if (conversation->tools)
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

/* What led to calls is kept only until there is an answer. */
static void render_deliberation(struct prompt *prompt, const struct conversation *conversation,
                                size_t index) {
    const struct message *reply = &conversation->messages[index];
    for (const struct message *later = reply; later < conversation->messages + conversation->count;
         later++)
        if (later->role == DS4P_ROLE_ASSISTANT && !later->calls) return;
    bool reasons = reply->reasoning && *reply->reasoning;
    if (reasons || *reply->content)
        write_message(prompt, "<|start|>assistant<|channel|>analysis",
                      reasons ? reply->reasoning : reply->content);
    if (reasons && *reply->content)
        write_message(prompt, "<|start|>assistant<|channel|>commentary", reply->content);
}

/* The model makes one call at a time, so each of several is followed by its own result. Returns how
 * many results it has taken in. */
static size_t render_calls(struct prompt *prompt, const struct conversation *conversation,
                           size_t index) {
    const json_t *calls = conversation->messages[index].calls;
    size_t next = index + 1;
    render_deliberation(prompt, conversation, index);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        prompt_markup(prompt, "<|start|>assistant to=functions.");
        prompt_text(prompt, member_text(call, "name"));
        prompt_markup(prompt, "<|channel|>commentary json" BODY);
        prompt_json(prompt, json_object_get(call, "arguments"), 0);
        prompt_markup(prompt, "<|call|>");
        if (next < conversation->count && conversation->messages[next].role == DS4P_ROLE_TOOL)
            render_result(prompt, member_text(call, "name"),
                          conversation->messages[next++].content);
    }
    return next - index - 1;
}

static void render(struct prompt *prompt, const struct conversation *conversation) {
    const struct message *messages = conversation->messages;
    bool has_system = messages[0].role == DS4P_ROLE_SYSTEM;
    render_system(prompt, conversation);
    render_developer(prompt, has_system ? messages[0].content : "", conversation->tools);
    for (size_t i = has_system; i < conversation->count; i++) {
        if (messages[i].calls)
            i += render_calls(prompt, conversation, i);
        else if (messages[i].role == DS4P_ROLE_ASSISTANT)
            write_message(prompt, "<|start|>assistant<|channel|>final", messages[i].content);
        else if (messages[i].role == DS4P_ROLE_USER)
            write_message(prompt, "<|start|>user", messages[i].content);
        else if (messages[i].role == DS4P_ROLE_SYSTEM)
            render_developer(prompt, messages[i].content, NULL);
        else
            render_result(prompt, "unknown", messages[i].content); /* of no call */
    }
    prompt_markup(prompt, "<|start|>assistant");
}

const struct chat_format harmony_format = {
    .name = "harmony",
    .token = "<|channel|>",
    .template_has = {"<|channel|>", "<|start|>"},
    .thinking = THINKS_ALWAYS,
    .states_effort = true,
    .render = render,
    .reply = &channels,
    .calls = &addressed_calls,
};
