/* Answers OpenAI's /v1/responses. */
#include "tools/server/api/exchange.h"
#include "tools/server/api/readers.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/memory.h"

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

static json_t *call_of(const struct exchange *exchange, const struct block *block, size_t index,
                       bool is_whole) {
    struct label id = exchange_block_id(exchange, "call_", index);
    bool is_custom = block->tool_kind == TOOL_CUSTOM;
    if (block->tool_kind == TOOL_SEARCH)
        return json_pack("{ss ss ss so}", "type", "tool_search_call", "call_id", id.text,
                         "execution", "client", "arguments",
                         is_whole ? block_arguments(block) : json_object());
    return json_pack("{ss ss ss ss* so}", "type", is_custom ? "custom_tool_call" : "function_call",
                     "call_id", id.text, "name", block->name, "namespace", block->space,
                     is_custom ? "input" : "arguments", text_of(block, is_whole));
}

static bool includes(const struct exchange *exchange, const char *name) {
    const json_t *names = field(exchange->request.body, "include");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_one_of(json_string_value(json_array_get(names, i)), name)) return true;
    return false;
}

static const char *status_of(const struct choice *choice, const struct block *block,
                             bool is_whole) {
    if (!is_whole) return "in_progress";
    bool is_cut = block->kind == DS4P_REPLY_CALL ? !block->is_closed
                                                 : !block->next && choice_is_cut_short(choice);
    return is_cut ? "incomplete" : "completed";
}

static json_t *item_of(const struct exchange *exchange, const struct block *block, size_t index,
                       bool is_whole) {
    json_t *item;
    if (block->kind == DS4P_REPLY_CALL)
        item = call_of(exchange, block, index, is_whole);
    else if (block->kind == DS4P_REPLY_REASONING)
        item = json_pack("{ss s[] s[] so*}", "type", "reasoning", "summary", "content",
                         "encrypted_content",
                         is_whole && includes(exchange, "reasoning.encrypted_content")
                             ? json_sprintf(PLAIN_REASONING "%s", buffer_text(&block->text))
                             : NULL);
    else
        item = json_pack("{ss ss s[]}", "type", "message", "role", "assistant", "content");
    if (is_whole && block->kind != DS4P_REPLY_CALL)
        json_array_append_new(field(item, "content"), part_of(block, true));
    json_object_update_new(item,
                           json_pack("{ss ss}", "id", item_id(exchange, block, index).text,
                                     "status", status_of(exchange->job.choices, block, is_whole)));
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
        "model", exchange->request.model,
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
    return choice_is_cut_short(job->choices);
}

static void remember(const struct exchange *exchange, json_t *output) {
    const struct request *request = &exchange->request;
    if (request->is_private) return;
    json_t *items = json_copy(field(request->body, "input"));
    json_array_extend(items, output);
    memory_keep(request->offer->memory, exchange_id(exchange, "resp_").text, items);
}

static json_t *whole_response(const struct exchange *exchange) {
    const struct job *job = &exchange->job;
    const struct generation *generation = &job->total;
    json_t *response = empty_response(exchange), *output = field(response, "output");
    for (const struct block *block = job->choices->blocks; block; block = block->next)
        if (exchange->request.streams || !is_cut_call(block))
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
                "reasoning_tokens", (json_int_t)job->reasoning_tokens,
        "timings", timings_of(generation)));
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
               json_pack("{sI so}", "output_index", (json_int_t)exchange->sent.block_index, "item",
                         item_of(exchange, block, exchange->sent.block_index, is_whole)));
}

static void send_within(struct exchange *exchange, const struct block *block, const char *subject,
                        const char *step, const char *key, json_t *value) {
    json_t *event = json_pack("{ss sI so}", "item_id",
                              item_id(exchange, block, exchange->sent.block_index).text,
                              "output_index", (json_int_t)exchange->sent.block_index, key, value);
    if (block->kind == DS4P_REPLY_CALL)
        json_object_set_new(event, "name", json_string(block->name));
    else
        json_object_set_new(event, "content_index", json_integer(0));
    if (is_one_of(subject, "output_text")) json_object_set_new(event, "logprobs", json_array());
    send_event(exchange, make_label("response.%s.%s", subject, step).text, event);
}

static const char *subject_of(const struct block *block) {
    if (block->kind != DS4P_REPLY_CALL)
        return block->kind == DS4P_REPLY_TEXT ? "output_text" : "reasoning_text";
    return block->tool_kind == TOOL_CUSTOM ? "custom_tool_call_input" : "function_call_arguments";
}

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
    if (block->tool_kind == TOOL_SEARCH)
        json_decref(text); /* its arguments are an object, which comes whole */
    else
        send_within(exchange, block, subject_of(block), "delta", "delta", text);
}

/* A client may take a response in progress for all that there is so far. */
static void keep_alive(struct exchange *exchange) {
    const struct block *open = exchange->sent.block;
    if (open && open->tool_kind != TOOL_SEARCH) {
        extend_item(exchange, open, json_string(""));
        return;
    }
    json_t *response = empty_response(exchange), *output = field(response, "output");
    for (const struct block *block = exchange->job.choices->blocks; open && block != open->next;
         block = block->next)
        json_array_append_new(output,
                              item_of(exchange, block, json_array_size(output), block != open));
    send_response(exchange, "response.in_progress", response);
}

static void close_item(struct exchange *exchange, const struct block *block) {
    bool is_call = block->kind == DS4P_REPLY_CALL;
    const char *key = !is_call ? "text" : block->tool_kind == TOOL_CUSTOM ? "input" : "arguments";
    if (block->tool_kind != TOOL_SEARCH)
        send_within(exchange, block, subject_of(block), "done", key, block_text(block));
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

const struct protocol responses_protocol = {
    .read = read_responses_request,
    .error = openai_error,
    .answer = whole_response,
    .begin = begin,
    .open = open_item,
    .extend = extend_item,
    .close = close_item,
    .end = end,
    .fail = fail,
    .keep_alive = keep_alive,
};
