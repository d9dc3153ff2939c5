/* OpenAI's /v1/responses. */
#include "tools/server/api/exchange.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/memory.h"
#include "tools/server/request/settings.h"

/* ---- Requests ---- */

static void read_message(struct request *request, const json_t *item) {
    enum { USER, ASSISTANT };
    int role = field_required_choice(request, item, "role", "user|assistant|system|developer");
    json_t *content = field_content(request, item, "content");
    if (!content) reject(request, "content", "a message has no `content`.");
    if (role == ASSISTANT)
        request_extend(request, request_last_reply(request), "content", content);
    else
        request_add_message(request, role == USER ? DS4P_ROLE_USER : DS4P_ROLE_SYSTEM, content);
}

static void read_item(struct request *request, const json_t *item) {
    enum { MESSAGE, REASONING, CALL, RESULT };
    int type =
        field_choice(request, item, "type", "message|reasoning|function_call|function_call_output");
    if (type == REASONING) {
        const char *key = json_array_size(field(item, "content")) > 0 ? "content" : "summary";
        request_extend(request, request_last_reply(request), "reasoning",
                       field_content(request, item, key));
    } else if (type == CALL) {
        request_add_call(request, request_last_reply(request), field_text(request, item, "call_id"),
                         field_required_text(request, item, "name"),
                         field_text(request, item, "arguments"));
    } else if (type == RESULT) {
        request_add_result(request, field_text(request, item, "call_id"),
                           field_content(request, item, "output"));
    } else {
        read_message(request, item);
    }
}

/* Makes the body's `input` a list, with the earlier response's conversation at its start. */
static void complete_input(struct request *request) {
    const char *previous = field_text(request, request->body, "previous_response_id");
    json_t *items = previous ? memory_recall(request->offer->memory, previous) : json_array();
    if (previous && !items && !request->refusal.status) {
        reject(
            request, "previous_response_id",
            "`previous_response_id` is not one of the latest %d responses that were stored. Send "
            "the whole conversation as `input`.",
            REMEMBERED_RESPONSES);
        request->refusal.code = "previous_response_not_found";
    }
    json_t *input = field(request->body, "input");
    json_t *added = json_is_string(input)
                        ? json_pack("[{ss sO}]", "role", "user", "content", input)
                        : json_incref(field_list(request, request->body, "input"));
    if (json_array_size(added) == 0) reject(request, "input", "`input` is missing or empty.");
    if (json_array_extend(items, added) != 0 || json_object_set(request->body, "input", items) != 0)
        refuse_for_memory(&request->refusal);
    json_decref(added);
    json_decref(items);
}

static void read_request(struct request *request) {
    read_common_fields(request,
                       "input|instructions|previous_response_id|max_output_tokens|stop|tools|"
                       "tool_choice|parallel_tool_calls|text|reasoning");
    const json_t *body = request->body;
    const char *instructions = field_text(request, body, "instructions");
    if (instructions) request_add_message(request, DS4P_ROLE_SYSTEM, json_string(instructions));
    complete_input(request);
    const json_t *items = field(body, "input"), *text = field_object(request, body, "text");
    for (size_t i = 0; i < json_array_size(items); i++)
        read_item(request, json_array_get(items, i));
    read_limit(request, "max_output_tokens");
    read_stops(request, "stop");
    read_openai_tools(request);
    read_format(request, text, "format");
    field_choice(request, text, "verbosity", "medium");
    read_effort(request, field_object(request, body, "reasoning"), "effort", true);
}

/* ---- Answers ---- */

static struct label item_id(const struct exchange *exchange, const struct block *block,
                            size_t index) {
    static const char *const prefixes[] = {
        [DS4P_REPLY_TEXT] = "msg_", [DS4P_REPLY_REASONING] = "rs_", [DS4P_REPLY_CALL] = "fc_"};
    return exchange_block_id(exchange, prefixes[block->kind], index);
}

/* These three give a block as it starts, empty, or else whole. */
static json_t *text_of(const struct block *block, bool is_whole) {
    return is_whole ? block_text(block) : json_string("");
}

static json_t *part_of(const struct block *block, bool is_whole) {
    if (block->kind == DS4P_REPLY_REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", text_of(block, is_whole));
    return json_pack("{ss so s[] s[]}", "type", "output_text", "text", text_of(block, is_whole),
                     "annotations", "logprobs");
}

static json_t *item_of(const struct exchange *exchange, const struct block *block, size_t index,
                       bool is_whole) {
    json_t *item;
    if (block->kind == DS4P_REPLY_CALL)
        item = json_pack("{ss ss ss so}", "type", "function_call", "call_id",
                         exchange_block_id(exchange, "call_", index).text, "name", block->name,
                         "arguments", text_of(block, is_whole));
    else if (block->kind == DS4P_REPLY_REASONING)
        item = json_pack("{ss s[] s[]}", "type", "reasoning", "summary", "content");
    else
        item = json_pack("{ss ss s[]}", "type", "message", "role", "assistant", "content");
    if (is_whole && block->kind != DS4P_REPLY_CALL)
        json_array_append_new(field(item, "content"), part_of(block, true));
    json_object_update_new(item, json_pack("{ss ss}", "id", item_id(exchange, block, index).text,
                                           "status", is_whole ? "completed" : "in_progress"));
    return item;
}

/* A response as it starts, with the request's settings repeated. */
static json_t *empty_response(const struct exchange *exchange) {
    static const char *const repeated[] = {"instructions",
                                           "max_output_tokens",
                                           "metadata",
                                           "parallel_tool_calls",
                                           "previous_response_id",
                                           "reasoning",
                                           "store",
                                           "temperature",
                                           "text",
                                           "tool_choice",
                                           "tools",
                                           "top_p"};
    // clang-format off
    json_t *response = json_pack("{ss ss sI ss ss s[] sn sn sn sb ss s[]}",
        "id", exchange_id(exchange, "resp_").text,
        "object", "response",
        "created_at", (json_int_t)exchange->created,
        "model", exchange->request.offer->model_id,
        "status", "in_progress",
        "output", "error", "incomplete_details", "usage",
        "parallel_tool_calls", true,
        "tool_choice", "auto",
        "tools");
    // clang-format on
    for (size_t i = 0; i < sizeof repeated / sizeof *repeated; i++) {
        json_t *given = field(exchange->request.body, repeated[i]);
        if (given) json_object_set(response, repeated[i], given);
    }
    return response;
}

static bool is_cut_short(const struct job *job) {
    return job->generation.ending == ENDING_LIMIT || job->generation.ending == ENDING_CONTEXT;
}

static void remember(const struct exchange *exchange, json_t *output) {
    const struct request *request = &exchange->request;
    if (json_is_false(field(request->body, "store"))) return;
    json_t *items = json_copy(field(request->body, "input"));
    json_array_extend(items, output);
    memory_keep(request->offer->memory, exchange_id(exchange, "resp_").text, items);
}

static json_t *whole_response(const struct exchange *exchange) {
    const struct job *job = &exchange->job;
    const struct generation *generation = &job->generation;
    json_t *response = empty_response(exchange), *output = field(response, "output");
    for (const struct block *block = job->blocks; block; block = block->next)
        json_array_append_new(output, item_of(exchange, block, json_array_size(output), true));
    remember(exchange, output);
    json_int_t read = (json_int_t)generation->prompt_tokens;
    json_int_t written = (json_int_t)generation->generated_tokens;
    // clang-format off
    json_object_update_new(response, json_pack("{ss so? s{sI sI sI s{sI si} s{sI}} so}",
        "status", is_cut_short(job) ? "incomplete" : "completed",
        "incomplete_details",
            is_cut_short(job) ? json_pack("{ss}", "reason", "max_output_tokens") : NULL,
        "usage",
            "input_tokens", read,
            "output_tokens", written,
            "total_tokens", read + written,
            "input_tokens_details",
                "cached_tokens", (json_int_t)generation->reused_tokens,
                "cache_write_tokens", 0,
            "output_tokens_details",
                "reasoning_tokens", (json_int_t)ds4p_reply_reasoning_tokens(generation->reply),
        "timings", exchange_timings(exchange)));
    // clang-format on
    return response;
}

/* Each takes the reference to `value`. */
static void send_event(struct exchange *exchange, const char *type, json_t *value) {
    json_t *event =
        json_pack("{ss sI}", "type", type, "sequence_number", (json_int_t)exchange->event_count);
    json_object_update_new(event, value);
    exchange_send(exchange, type, event);
}

static void send_response(struct exchange *exchange, const char *type, json_t *value) {
    send_event(exchange, type, json_pack("{so}", "response", value));
}

static void send_item(struct exchange *exchange, const struct block *block, bool is_whole) {
    send_event(exchange, is_whole ? "response.output_item.done" : "response.output_item.added",
               json_pack("{sI so}", "output_index", (json_int_t)exchange->block_index, "item",
                         item_of(exchange, block, exchange->block_index, is_whole)));
}

static void send_within(struct exchange *exchange, const struct block *block, const char *subject,
                        const char *step, const char *key, json_t *value) {
    json_t *event =
        json_pack("{ss sI so}", "item_id", item_id(exchange, block, exchange->block_index).text,
                  "output_index", (json_int_t)exchange->block_index, key, value);
    if (block->kind == DS4P_REPLY_CALL)
        json_object_set_new(event, "name", json_string(block->name));
    else
        json_object_set_new(event, "content_index", json_integer(0));
    if (is_one_of(subject, "output_text")) json_object_set_new(event, "logprobs", json_array());
    send_event(exchange, make_label("response.%s.%s", subject, step).text, event);
}

static const char *const subjects[] = {[DS4P_REPLY_TEXT] = "output_text",
                                       [DS4P_REPLY_REASONING] = "reasoning_text",
                                       [DS4P_REPLY_CALL] = "function_call_arguments"};

static void begin(struct exchange *exchange) {
    send_response(exchange, "response.created", empty_response(exchange));
    send_response(exchange, "response.in_progress", empty_response(exchange));
}

static void open_item(struct exchange *exchange, const struct block *block) {
    send_item(exchange, block, false);
    if (block->kind != DS4P_REPLY_CALL)
        send_within(exchange, block, "content_part", "added", "part", part_of(block, false));
}

static void extend_item(struct exchange *exchange, const struct block *block, json_t *text) {
    send_within(exchange, block, subjects[block->kind], "delta", "delta", text);
}

static void close_item(struct exchange *exchange, const struct block *block) {
    bool is_call = block->kind == DS4P_REPLY_CALL;
    send_within(exchange, block, subjects[block->kind], "done", is_call ? "arguments" : "text",
                block_text(block));
    if (!is_call)
        send_within(exchange, block, "content_part", "done", "part", part_of(block, true));
    send_item(exchange, block, true);
}

static void end(struct exchange *exchange) {
    send_response(exchange,
                  is_cut_short(&exchange->job) ? "response.incomplete" : "response.completed",
                  whole_response(exchange));
}

static void fail(struct exchange *exchange) {
    json_t *response = empty_response(exchange);
    json_object_update_new(response, json_pack("{ss s{ss so}}", "status", "failed", "error", "code",
                                               "server_error", "message",
                                               lenient_string(exchange->job.failure.message)));
    send_response(exchange, "response.failed", response);
}

static json_t *count(size_t tokens) {
    return json_pack("{ss sI}", "object", "response.input_tokens", "input_tokens",
                     (json_int_t)tokens);
}

const struct protocol responses_protocol = {
    .read = read_request,
    .error = openai_error,
    .answer = whole_response,
    .begin = begin,
    .open = open_item,
    .extend = extend_item,
    .close = close_item,
    .end = end,
    .fail = fail,
    .keep_alive = KEEP_ALIVE_COMMENT,
    .count = count,
};
