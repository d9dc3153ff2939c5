/* Anthropic's /v1/messages. */
#include "tools/server/api/exchange.h"
#include "tools/server/request/content.h"
#include "tools/server/request/conversation.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/settings.h"
#include "tools/server/request/thinking.h"
#include "tools/server/request/tools.h"

#include <string.h>

/* ---- Requests ---- */

/* Claude Code starts with a block for billing. It changes with every request, so that no prefix
 * could be reused. */
static void read_system(struct request *request) {
    static const char billing[] = "x-anthropic-billing-header:";
    json_t *blocks = field(request->body, "system");
    const char *first = json_string_value(field(json_array_get(blocks, 0), "text"));
    if (first && strncmp(first, billing, strlen(billing)) == 0) json_array_remove(blocks, 0);
    json_t *text = read_content(request, request->body, "system");
    if (json_string_length(text) > 0)
        request_add_message(request, DS4P_ROLE_SYSTEM, json_incref(text));
    json_decref(text);
}

static void read_message(struct request *request, const json_t *message, bool is_last) {
    ds4p_role role = read_role(request, message, is_last);
    read_blocks(request, role, message);
    json_t *notice = read_late_effort(request, field(message, "output_config"));
    if (notice) request_add_message(request, DS4P_ROLE_SYSTEM, notice);
    request->chat.continues = role == DS4P_ROLE_ASSISTANT;
}

/* This is how Claude Code asks to keep earlier thinking. Edits that clear things are not made. */
static void read_context_edits(struct request *request) {
    static const char clearing[] = "clear_thinking";
    const json_t *edits = field(field(request->body, "context_management"), "edits");
    for (size_t i = 0; i < json_array_size(edits); i++) {
        const json_t *edit = json_array_get(edits, i);
        const char *type = text_at(edit, "type");
        if (type && strncmp(type, clearing, strlen(clearing)) == 0 &&
            (is_one_of(text_at(edit, "keep"), "all") ||
             is_one_of(text_at(field(edit, "keep"), "type"), "all")))
            request->chat.keep_reasoning = DS4P_SWITCH_ON;
    }
}

static void read_request(struct request *request) {
    read_chat_fields(request, "messages|system|tools|tool_choice|output_config|output_format");
    const json_t *body = request->body, *messages = field_list(request, body, "messages");
    const json_t *output = field_object(request, body, "output_config");
    size_t count = json_array_size(messages);
    if (count == 0) reject(request, "messages", "`messages` must have at least one message.");
    read_effort(request, output, "effort", false);
    read_format(request, body, "output_format");
    read_format(request, output, "format");
    read_anthropic_tools(request);
    read_system(request);
    for (size_t i = 0; i < count; i++)
        read_message(request, json_array_get(messages, i), i + 1 == count);

    /* In this API, a model thinks only when asked to. */
    if (model_can(request, DS4P_CAN_SKIP_THINKING) &&
        (request->chat.think == DS4P_SWITCH_AUTO || request->chat.continues))
        request->chat.think = DS4P_SWITCH_OFF;
    read_thinking(request);
    read_context_edits(request);
}

/* ---- Answers ---- */

static json_t *error_of(const struct refusal *refusal) {
    static const struct {
        unsigned status;
        const char *type;
    } types[] = {{HTTP_UNAUTHORIZED, "authentication_error"},
                 {HTTP_FORBIDDEN, "permission_error"},
                 {HTTP_NOT_FOUND, "not_found_error"},
                 {HTTP_TOO_LARGE, "request_too_large"},
                 {HTTP_TOO_MANY, "rate_limit_error"}};
    const char *type = refusal->status >= HTTP_FAILED ? "api_error" : "invalid_request_error";
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (types[i].status == refusal->status) type = types[i].type;
    return json_pack("{ss s{ss so}}", "type", "error", "error", "type", type, "message",
                     lenient_string(refusal->message));
}

/* Nothing checks a signature, but some clients drop thinking that has none. */
static const char signature[] = "ds4-pager";

/* A block as it starts, empty, or else whole. */
static json_t *block_of(const struct exchange *exchange, const struct block *block, size_t index,
                        bool is_whole) {
    if (block->kind == DS4P_REPLY_CALL)
        return json_pack("{ss ss ss so}", "type", "tool_use", "id",
                         exchange_block_id(exchange, "toolu_", index).text, "name", block->name,
                         "input", is_whole ? block_arguments(block) : json_object());
    json_t *text = is_whole ? block_text(block) : json_string("");
    if (block->kind == DS4P_REPLY_TEXT) return json_pack("{ss so}", "type", "text", "text", text);
    return json_pack("{ss so ss}", "type", "thinking", "thinking", text, "signature",
                     is_whole ? signature : "");
}

static json_t *usage_of(size_t prompt, size_t reused, size_t generated) {
    return json_pack("{sI sI si sI}", "input_tokens", (json_int_t)(prompt - reused),
                     "cache_read_input_tokens", (json_int_t)reused, "cache_creation_input_tokens",
                     0, "output_tokens", (json_int_t)generated);
}

static json_t *final_usage(const struct generation *generation) {
    return usage_of(generation->prompt_tokens, generation->reused_tokens,
                    generation->generated_tokens);
}

static json_t *stop_of(const struct choice *choice) {
    static const char *const reasons[] = {[ENDING_REPLY] = "end_turn",
                                          [ENDING_LIMIT] = "max_tokens",
                                          [ENDING_CONTEXT] = "model_context_window_exceeded",
                                          [ENDING_STOPPED] = "stop_sequence"};
    enum ending ending = choice->generation.ending;
    return json_pack("{ss ss?}", "stop_reason",
                     ending == ENDING_REPLY && choice_made_calls(choice) ? "tool_use"
                                                                         : reasons[ending],
                     "stop_sequence", choice->stop);
}

static json_t *empty_message(const struct exchange *exchange) {
    return json_pack("{ss ss ss ss s[] sn sn so}", "id", exchange_id(exchange, "msg_").text, "type",
                     "message", "role", "assistant", "model", exchange->request.model, "content",
                     "stop_reason", "stop_sequence", "usage",
                     usage_of(exchange->job.prompts.each->count, 0, 0));
}

static json_t *whole_message(const struct exchange *exchange) {
    json_t *message = empty_message(exchange), *content = field(message, "content");
    for (const struct block *block = exchange->job.choices->blocks; block; block = block->next)
        if (!is_cut_call(block))
            json_array_append_new(content,
                                  block_of(exchange, block, json_array_size(content), true));
    json_object_update_new(message, stop_of(exchange->job.choices));
    json_object_set_new(message, "usage", final_usage(&exchange->job.total));
    return message;
}

static void send_event(struct exchange *exchange, json_t *event) {
    exchange_send(exchange, json_string_value(field(event, "type")), event);
}

static void send_for_block(struct exchange *exchange, const char *type, const char *key,
                           json_t *value) {
    send_event(exchange, json_pack("{ss sI so*}", "type", type, "index",
                                   (json_int_t)exchange->sent.block_index, key, value));
}

static void begin(struct exchange *exchange) {
    send_event(exchange,
               json_pack("{ss so}", "type", "message_start", "message", empty_message(exchange)));
}

static void open_block(struct exchange *exchange, const struct block *block) {
    send_for_block(exchange, "content_block_start", "content_block",
                   block_of(exchange, block, exchange->sent.block_index, false));
}

static void extend_block(struct exchange *exchange, const struct block *block, json_t *text) {
    static const char *const names[][2] = {
        [DS4P_REPLY_TEXT] = {"text_delta", "text"},
        [DS4P_REPLY_REASONING] = {"thinking_delta", "thinking"},
        [DS4P_REPLY_CALL] = {"input_json_delta", "partial_json"}};
    send_for_block(
        exchange, "content_block_delta", "delta",
        json_pack("{ss so}", "type", names[block->kind][0], names[block->kind][1], text));
}

static void close_block(struct exchange *exchange, const struct block *block) {
    if (block->kind == DS4P_REPLY_REASONING)
        send_for_block(exchange, "content_block_delta", "delta",
                       json_pack("{ss ss}", "type", "signature_delta", "signature", signature));
    send_for_block(exchange, "content_block_stop", "", NULL);
}

static void end(struct exchange *exchange) {
    send_event(exchange, json_pack("{ss so so}", "type", "message_delta", "delta",
                                   stop_of(exchange->job.choices), "usage",
                                   final_usage(&exchange->job.total)));
    send_event(exchange, json_pack("{ss}", "type", "message_stop"));
}

static void fail(struct exchange *exchange) {
    send_event(exchange, error_of(&exchange->job.failure));
}

/* The SDKs swallow a ping, so an event follows that an agent's idle timer will see. */
static void keep_alive(struct exchange *exchange) {
    send_event(exchange, json_pack("{ss}", "type", "ping"));
    if (exchange->sent.block)
        extend_block(exchange, exchange->sent.block, json_string(""));
    else
        send_event(exchange,
                   json_pack("{ss s{sn sn} s{si}}", "type", "message_delta", "delta", "stop_reason",
                             "stop_sequence", "usage", "output_tokens", 0));
}

const struct protocol messages_protocol = {
    .read = read_request,
    .error = error_of,
    .answer = whole_message,
    .begin = begin,
    .open = open_block,
    .extend = extend_block,
    .close = close_block,
    .end = end,
    .fail = fail,
    .keep_alive = keep_alive,
};
