/* A chat format: how to recognise it in a file, how it lays a conversation out, and how its replies
 * are read. Each family has a file in formats/, and gives the text that its own template does. */
#pragma once

#include "runtime/text/chat/calls.h"
#include "runtime/text/chat/conversation.h"

enum thinking { THINKS_NEVER, THINKS_BY_DEFAULT, THINKS_ALWAYS };

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

struct reply_syntax {
    bool has_channels; /* as Harmony; otherwise THINK_CLOSE ends the reasoning */
    /* White space on each side of those tags, where any is dropped on reading; or NULL. */
    const char *padding;
    /* What a reply has around its reasoning and before its text or its calls. NULL is nothing.
     * Without `think_open`, the prompt has opened the reasoning. */
    const char *think_open, *think_close, *text_open, *calls_open;
    const char *text_indent; /* white space that the model writes before its text; or NULL */
};

struct chat_format {
    const char *name;
    const char *alias; /* llama.cpp's name for it; for a `release`, the only one that chooses it */
    /* A file must have each of these that is set. */
    const char *architecture, *token;
    const char *early_architecture; /* another spelling of `architecture` */
    /* Its template must have each of these. A format with a `token` also fits a file without one.
     */
    const char *template_has[2];
    bool fits_any_template; /* in a file of its architecture */
    bool is_told_by_token;  /* its template is like the next format's */
    const char *release;    /* a word in the model's name that does in place of `template_has` */

    bool starts_with_bos; /* even if the file's other prompts do not */
    const char *start;    /* markup that stands in place of BOS, or NULL */
    enum thinking thinking;
    bool lacks_switch; /* its template cannot turn thinking off, so `render` closes it at once */
    bool states_low, states_medium; /* its prompt asks for that effort, which then needs no cap */
    bool numbers_effort;
    /* Writes all that follows BOS, through the opening of the next reply. */
    void (*render)(struct prompt *prompt, const struct conversation *conversation);
    const struct reply_syntax *reply; /* NULL if it never thinks */
    const struct call_syntax *calls;  /* NULL if it has no tools */
};

extern const struct chat_format deepseek4_format, deepseek4_0731_format, deepseek4_1_format,
    deepseek4_1_1017_format, harmony_format, qwen3_5_format, qwen3_6_format, qwen3_8_format,
    qwen3_format, qwen3_thinking_format, qwen3_coder_format, qwen3_coder_next_format,
    smollm2_format, glm_4_5_format, glm_4_7_format, glm_5_3_format, minimax_m2_format,
    chatml_format, granite_3_0_format, granite_3_1_format, olmoe_format, mixtral_format,
    mixtral_v3_format;

static inline const char *role_name(ds4p_role role) {
    static const char *const names[] = {[DS4P_ROLE_USER] = "user",
                                        [DS4P_ROLE_ASSISTANT] = "assistant",
                                        [DS4P_ROLE_SYSTEM] = "system",
                                        [DS4P_ROLE_TOOL] = "tool"};
    return names[role];
}
