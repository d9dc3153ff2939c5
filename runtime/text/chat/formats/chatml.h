/* What the formats built on ChatML share, and what others have taken over from them. */
#pragma once

#include "runtime/text/chat/chat_format.h"

/* Without the white space at either end. */
struct text_range trimmed(const char *text);
struct text_range trimmed_range(struct text_range text);
struct text_range without_line_breaks(struct text_range text);

void chatml_start_turn(struct prompt *prompt, ds4p_role role);
void chatml_end_turn(struct prompt *prompt);

/* A tool's result. Neighbouring ones share a turn of the user's, closed after `ending`. */
void chatml_render_result(struct prompt *prompt, const struct conversation *conversation,
                          size_t index, struct text_range content, const char *ending);

/* "<tools>", each tool as a line of JSON, and "</tools>". */
void chatml_render_tool_list(struct prompt *prompt, const json_t *tools);

/* That list, under the heading and the sentences that Qwen3 has before it. */
extern const char tools_introduction[];
void chatml_introduce_tools(struct prompt *prompt, const json_t *tools);

/* A client may send a reply back whole, with its reasoning in tags. Returns the content. */
const char *chatml_split_reasoning(const struct message *reply, struct text_range *reasoning);

/* Replies that follow "<think>\n" in the prompt. */
extern const struct reply_syntax opened_thinking;

/* Calls as <function=NAME> and <parameter=KEY>, and the passage that teaches them. */
extern const struct call_syntax function_tags;
extern const char function_tags_lesson[];

/* Such calls, where later models spell true, false and null as JSON does. */
enum scalars { SCALARS_PYTHON, SCALARS_JSON };
void write_function_tags(struct prompt *prompt, const json_t *calls, enum scalars scalars);
