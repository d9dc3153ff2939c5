/* Reads a request of /v1/chat/completions, as OpenAI, OpenRouter, vLLM, Ollama or llama.cpp takes
 * it. */
#include "tools/server/api/readers.h"
#include "tools/server/request/content.h"
#include "tools/server/request/conversation.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/settings.h"
#include "tools/server/request/thinking.h"
#include "tools/server/request/tools.h"

static void read_reasoning(struct request *request, const json_t *given, json_t *message) {
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking",
                                       "reasoning_details", "thinking_blocks"};
    for (size_t k = 0; k < sizeof keys / sizeof *keys && !field(message, "reasoning"); k++) {
        json_t *value = field(given, keys[k]);
        if (json_string_length(value) > 0)
            request_extend(request, message, "reasoning", json_incref(value));
        for (size_t i = 0; i < json_array_size(value); i++) {
            const json_t *part = json_array_get(value, i);
            json_t *text = field(part, field(part, "thinking") ? "thinking"
                                       : field(part, "text")   ? "text"
                                                               : "summary");
            if (text) request_extend(request, message, "reasoning", read_part(request, text));
        }
    }
}

static void read_call(struct request *request, json_t *message, const char *id,
                      const json_t *call) {
    const json_t *custom = field(call, "custom");
    const json_t *function = field(call, "function") ? field(call, "function") : call;
    if (custom)
        request_add_custom_call(request, message, id, text_at(custom, "name"),
                                text_at(custom, "input"));
    else if (function)
        request_add_call(request, message, id, text_at(function, "name"),
                         field(function, "arguments"));
}

static void read_reply(struct request *request, const json_t *given, json_t *message) {
    read_reasoning(request, given, message);
    request_extend(request, message, "content", json_string(text_at(given, "refusal")));
    read_call(request, message, NULL, field(given, "function_call"));
    const json_t *calls = field(given, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++)
        read_call(request, message, text_at(json_array_get(calls, i), "id"),
                  json_array_get(calls, i));
}

static void read_message(struct request *request, const json_t *given, bool is_last) {
    ds4p_role role = read_role(request, given, is_last);
    if (role == DS4P_ROLE_TOOL) {
        request_add_result(request, text_at(given, "tool_call_id"),
                           read_result(request, given, "content"));
        return;
    }
    size_t before = json_array_size(request->messages);
    if (role == DS4P_ROLE_ASSISTANT) request_add_message(request, role, NULL);
    json_t *message = read_blocks(request, role, given);
    if (!message && json_array_size(request->messages) == before)
        message = request_add_message(request, role, NULL);
    if (!message) return;
    if (json_array_size(field(given, "images")) > 0)
        request_extend(request, message, "content", note_left_out("images"));
    if (field(given, "tools"))
        request_extend(request, message, "content", tools_add_late(request, field(given, "tools")));
    if (role == DS4P_ROLE_ASSISTANT) read_reply(request, given, message);
}

/* llama.cpp may name the part that is continued. */
static void read_continuing(struct request *request) {
    const json_t *body = request->body;
    request->chat.continues = is_one_of(text_at(body, "continue_final_message"), "content") ||
                              field_flag(request, body, "continue_final_message", false);
    if (!field_flag(request, body, "add_generation_prompt", true) && !request->chat.continues)
        reject(request, "add_generation_prompt",
               "`add_generation_prompt` may be false only with `continue_final_message`.");
}

void read_chat_request(struct request *request) {
    read_chat_fields(request,
                     "messages|tools|tool_choice|functions|function_call|parallel_tool_calls|"
                     "response_format|json_schema|guided_json|structured_outputs|n|n_cmpl|best_of|"
                     "logprobs|top_logprobs|n_probs|continue_final_message|add_generation_prompt");
    const json_t *body = request->body, *messages = field_list(request, body, "messages");
    size_t count = json_array_size(messages);
    if (count == 0) reject(request, "messages", "`messages` must have at least one message.");
    read_openai_tools(request);
    for (size_t i = 0; i < count; i++)
        read_message(request, json_array_get(messages, i), i + 1 == count);
    read_openai_tool_choice(request);
    read_continuing(request);
    read_thinking(request);
    read_samples(request);
    if (field_flag(request, body, "logprobs", false) ||
        json_number_value(field(body, "top_logprobs")) > 0)
        read_scoring(request, "top_logprobs");
    else if (json_number_value(field(body, "n_probs")) > 0)
        read_scoring(request, "n_probs");

    const json_t *structured = field_object(request, body, "structured_outputs");
    if (structured && !field(structured, "json"))
        reject(request, "structured_outputs",
               "`structured_outputs` is supported only with `json`.");
    read_format(request, body, "response_format");
    read_schema(request, body, "json_schema");
    read_schema(request, body, "guided_json");
    read_schema(request, structured, "json");
}
