/* The chat formats. Each gives the text that its family's Jinja template does, for a conversation
 * without tools. */
#include "runtime/text/chat_format.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

static const char *const role_names[] = {
    [DS4P_ROLE_USER] = "user", [DS4P_ROLE_ASSISTANT] = "assistant", [DS4P_ROLE_SYSTEM] = "system"};

/* Whether message `index` answers the latest question. Reasoning before that is dropped. */
static bool follows_last_user(const struct conversation *conversation, size_t index) {
    for (size_t i = conversation->count; i-- > 0;)
        if (conversation->messages[i].role == DS4P_ROLE_USER) return i < index;
    return false;
}

/* ---- ChatML and Qwen3 ---- */

static void start_chatml_turn(struct prompt *prompt, ds4p_role role) {
    prompt_markup(prompt, "<|im_start|>");
    prompt_markup(prompt, role_names[role]);
    prompt_markup(prompt, "\n");
}

static void render_chatml(struct prompt *prompt, const struct conversation *conversation) {
    for (size_t i = 0; i < conversation->count; i++) {
        start_chatml_turn(prompt, conversation->messages[i].role);
        prompt_text(prompt, conversation->messages[i].content);
        prompt_markup(prompt, "<|im_end|>\n");
    }
    start_chatml_turn(prompt, DS4P_ROLE_ASSISTANT);
}

/* What follows the last `tag` in [start, end), or all of it. */
static const char *after_last(const char *start, const char *end, const char *tag) {
    for (const char *found; (found = memmem(start, end - start, tag, strlen(tag)));)
        start = found + strlen(tag);
    return start;
}

static void render_qwen3_reply(struct prompt *prompt, const struct conversation *conversation,
                               size_t index) {
    const ds4p_message *reply = &conversation->messages[index];
    const char *content = reply->content;
    const char *reasoning = reply->reasoning ? reply->reasoning : "";
    const char *reasoning_end = strchr(reasoning, '\0');
    /* A client may send a reply back whole, with its reasoning in tags. */
    if (!reply->reasoning && strstr(content, "</think>")) {
        reasoning_end = strstr(content, "</think>");
        reasoning = after_last(content, reasoning_end, "<think>");
        reasoning += strspn(reasoning, "\n");
        content = after_last(content, strchr(content, '\0'), "</think>");
        content += strspn(content, "\n");
    }
    bool is_last = index + 1 == conversation->count;
    if (follows_last_user(conversation, index) && (is_last || reasoning < reasoning_end)) {
        reasoning += strspn(reasoning, "\n");
        while (reasoning < reasoning_end && reasoning_end[-1] == '\n') reasoning_end--;
        prompt_markup(prompt, "<think>\n");
        prompt_text_part(prompt, reasoning, reasoning_end);
        prompt_markup(prompt, "\n</think>\n\n");
        content += strspn(content, "\n");
    }
    prompt_text(prompt, content);
}

static void render_qwen3_history(struct prompt *prompt, const struct conversation *conversation) {
    for (size_t i = 0; i < conversation->count; i++) {
        const ds4p_message *message = &conversation->messages[i];
        start_chatml_turn(prompt, message->role);
        if (message->role == DS4P_ROLE_ASSISTANT)
            render_qwen3_reply(prompt, conversation, i);
        else
            prompt_text(prompt, message->content);
        prompt_markup(prompt, "<|im_end|>\n");
    }
    start_chatml_turn(prompt, DS4P_ROLE_ASSISTANT);
}

static void render_qwen3(struct prompt *prompt, const struct conversation *conversation) {
    render_qwen3_history(prompt, conversation);
    if (!conversation->thinks) prompt_markup(prompt, "<think>\n\n</think>\n\n");
}

static void render_qwen3_thinking(struct prompt *prompt, const struct conversation *conversation) {
    render_qwen3_history(prompt, conversation);
    prompt_markup(prompt, "<think>\n");
}

/* ---- OLMoE ---- */

static void render_olmoe(struct prompt *prompt, const struct conversation *conversation) {
    static const char *const headings[] = {[DS4P_ROLE_USER] = "<|user|>\n",
                                           [DS4P_ROLE_ASSISTANT] = "<|assistant|>\n",
                                           [DS4P_ROLE_SYSTEM] = "<|system|>\n"};
    for (size_t i = 0; i < conversation->count; i++) {
        const ds4p_message *message = &conversation->messages[i];
        prompt_markup(prompt, headings[message->role]);
        prompt_text(prompt, message->content);
        if (message->role == DS4P_ROLE_ASSISTANT) prompt_token(prompt, prompt->vocabulary->eos);
        prompt_markup(prompt, "\n");
    }
    prompt_markup(prompt, headings[DS4P_ROLE_ASSISTANT]);
}

/* ---- Granite ---- */

static void start_granite_turn(struct prompt *prompt, ds4p_role role) {
    prompt_markup(prompt, "<|start_of_role|>");
    prompt_markup(prompt, role_names[role]);
    prompt_markup(prompt, "<|end_of_role|>");
}

static void render_granite_turn(struct prompt *prompt, ds4p_role role, const char *content) {
    start_granite_turn(prompt, role);
    prompt_text(prompt, content);
    prompt_markup(prompt, "<|end_of_text|>\n");
}

static void render_granite_3_0(struct prompt *prompt, const struct conversation *conversation) {
    for (size_t i = 0; i < conversation->count; i++)
        render_granite_turn(prompt, conversation->messages[i].role,
                            conversation->messages[i].content);
    start_granite_turn(prompt, DS4P_ROLE_ASSISTANT);
}

static void render_granite_default_system(struct prompt *prompt) {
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
             "You are Granite, developed by IBM. You are a helpful AI assistant.",
             months[today.tm_mon], today.tm_mday, today.tm_year + 1900);
    render_granite_turn(prompt, DS4P_ROLE_SYSTEM, text);
}

static void render_granite_3_1(struct prompt *prompt, const struct conversation *conversation) {
    if (conversation->messages[0].role != DS4P_ROLE_SYSTEM) render_granite_default_system(prompt);
    render_granite_3_0(prompt, conversation);
}

/* ---- Mixtral ---- */

/* There is no system turn: its text goes before the user's message at `system_index`. */
static void render_instructions(struct prompt *prompt, const struct conversation *conversation,
                                const char *open, const char *close, size_t system_index) {
    const ds4p_message *messages = conversation->messages;
    bool has_system = messages[0].role == DS4P_ROLE_SYSTEM;
    for (size_t i = has_system; i < conversation->count; i++) {
        bool is_user = messages[i].role == DS4P_ROLE_USER;
        prompt_markup(prompt, is_user ? open : " ");
        if (has_system && i == system_index) {
            prompt_text(prompt, messages[0].content);
            prompt_text(prompt, "\n\n");
        }
        prompt_text(prompt, messages[i].content);
        if (is_user)
            prompt_markup(prompt, close);
        else
            prompt_token(prompt, prompt->vocabulary->eos);
    }
}

static void render_mixtral(struct prompt *prompt, const struct conversation *conversation) {
    render_instructions(prompt, conversation, " [INST] ", " [/INST]", 1);
}

static void render_mixtral_v3(struct prompt *prompt, const struct conversation *conversation) {
    render_instructions(prompt, conversation, "[INST] ", "[/INST]", conversation->count - 1);
}

/* ---- DeepSeek V4 ---- */

static void render_deepseek4_system(struct prompt *prompt,
                                    const struct conversation *conversation) {
    const char *separator = "";
    for (size_t i = 0; i < conversation->count; i++) {
        if (conversation->messages[i].role != DS4P_ROLE_SYSTEM) continue;
        prompt_text(prompt, separator);
        prompt_text(prompt, conversation->messages[i].content);
        separator = "\n\n";
    }
}

static void render_deepseek4_reply(struct prompt *prompt, const ds4p_message *reply,
                                   bool keeps_reasoning) {
    prompt_markup(prompt, "<｜Assistant｜>");
    if (keeps_reasoning) {
        prompt_markup(prompt, "<think>");
        if (reply->reasoning) prompt_text(prompt, reply->reasoning);
    }
    prompt_markup(prompt, "</think>");
    prompt_text(prompt, reply->content);
    prompt_token(prompt, prompt->vocabulary->eos);
}

static void render_deepseek4(struct prompt *prompt, const struct conversation *conversation) {
    render_deepseek4_system(prompt, conversation);
    bool in_user_turn = false;
    for (size_t i = 0; i < conversation->count; i++) {
        const ds4p_message *message = &conversation->messages[i];
        if (message->role == DS4P_ROLE_SYSTEM) continue;
        if (message->role == DS4P_ROLE_USER) {
            prompt_markup(prompt, in_user_turn ? "\n\n" : "<｜User｜>");
            prompt_text(prompt, message->content);
        } else {
            render_deepseek4_reply(prompt, message,
                                   conversation->thinks && follows_last_user(conversation, i));
        }
        in_user_turn = message->role == DS4P_ROLE_USER;
    }
    prompt_markup(prompt,
                  conversation->thinks ? "<｜Assistant｜><think>" : "<｜Assistant｜></think>");
}

const struct chat_format chat_formats[] = {
    {.name = "deepseek4",
     .architecture = "deepseek4",
     .token = "<｜Assistant｜>",
     .starts_with_bos = true,
     .thinking = THINKS_BY_DEFAULT,
     .render = render_deepseek4},
    {.name = "qwen3",
     .template_has = {"<|im_start|>", "enable_thinking"},
     .thinking = THINKS_BY_DEFAULT,
     .render = render_qwen3},
    {.name = "qwen3-thinking",
     .template_has = {"<|im_start|>assistant\\n<think>"},
     .thinking = THINKS_ALWAYS,
     .render = render_qwen3_thinking},
    {.name = "chatml",
     .token = "<|im_start|>",
     .template_has = {"<|im_start|>"},
     .render = render_chatml},
    {.name = "granite-3.1",
     .template_has = {"<|start_of_role|>", "Knowledge Cutoff Date"},
     .render = render_granite_3_1},
    {.name = "granite-3.0",
     .token = "<|start_of_role|>",
     .template_has = {"<|start_of_role|>"},
     .render = render_granite_3_0},
    {.name = "olmoe",
     .architecture = "olmoe",
     .template_has = {"<|user|>", "<|assistant|>"},
     .starts_with_bos = true,
     .render = render_olmoe},
    {.name = "mixtral-v3",
     .token = "[INST]",
     .template_has = {"[INST]"},
     .starts_with_bos = true,
     .needs_alternation = true,
     .render = render_mixtral_v3},
    {.name = "mixtral",
     .template_has = {"[INST]"},
     .starts_with_bos = true,
     .needs_alternation = true,
     .render = render_mixtral},
};
const size_t chat_format_count = sizeof chat_formats / sizeof *chat_formats;
