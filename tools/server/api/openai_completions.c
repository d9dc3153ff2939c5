/* OpenAI's /v1/chat/completions, and /v1/completions, which has the same frame around plain text.
 */
#include "tools/server/api/exchange.h"
#include "tools/server/api/logprobs.h"
#include "tools/server/api/readers.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/settings.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 };

static void read_completion(struct request *request) {
    const json_t *body = request->body;
    if (request->limit < 0 || request->limit > DEFAULT_COMPLETION_TOKENS)
        request->limit = DEFAULT_COMPLETION_TOKENS;
    read_common_fields(request, "prompt|n|n_cmpl|best_of|logprobs|n_probs|echo");
    if (!(request->prompt = field(body, "prompt")))
        reject(request, "prompt", "`prompt` is missing.");
    read_samples(request);
    request->echoes = field_flag(request, body, "echo", false);
    if (json_is_boolean(field(body, "logprobs")))
        request->scoring.is_wanted = json_is_true(field(body, "logprobs"));
    else if (field(body, "logprobs"))
        read_scoring(request, "logprobs");
    else if (json_number_value(field(body, "n_probs")) > 0)
        read_scoring(request, "n_probs");
}

/* ---- Frames ---- */

static bool is_chat(const struct exchange *exchange) {
    return exchange->protocol == &chat_protocol;
}

static const char *finish_reason(const struct choice *choice) {
    if (choice_is_cut_short(choice)) return "length";
    if (!choice_made_calls(choice)) return "stop";
    return choice->request->calls_function ? "function_call" : "tool_calls";
}

/* Each takes the reference to its last argument. */
static json_t *frame(const struct exchange *exchange, json_t *choices) {
    const char *object = !is_chat(exchange)          ? "text_completion"
                         : exchange->request.streams ? "chat.completion.chunk"
                                                     : "chat.completion";
    return json_pack("{ss ss sI ss so}", "id",
                     exchange_id(exchange, is_chat(exchange) ? "chatcmpl-" : "cmpl-").text,
                     "object", object, "created", (json_int_t)exchange->created, "model",
                     exchange->request.model, "choices", choices);
}

/* It has the scores that the cursor has not passed. */
static json_t *choice_of(const struct exchange *exchange, struct cursor *cursor, const char *reason,
                         json_t *content) {
    const struct choice *choice = &exchange->job.choices[cursor->choice];
    const char *key = !is_chat(exchange) ? "text" : exchange->request.streams ? "delta" : "message";
    json_t *logprobs =
        (is_chat(exchange) ? logprobs_by_token : logprobs_in_columns)(choice, cursor);
    if (logprobs && is_chat(exchange))
        logprobs = json_pack("{so sn}", "content", logprobs, "refusal");
    return json_pack("{sI so so? ss?}", "index", (json_int_t)cursor->choice, key, content,
                     "logprobs", logprobs, "finish_reason", reason);
}

static json_t *with_usage(const struct exchange *exchange, json_t *framed) {
    const struct generation *total = &exchange->job.total;
    json_int_t read = (json_int_t)total->prompt_tokens;
    json_int_t written = (json_int_t)total->generated_tokens;
    // clang-format off
    json_object_update_new(framed, json_pack("{s{sI sI sI s{sI} s{sI}} so}",
        "usage",
            "prompt_tokens", read,
            "completion_tokens", written,
            "total_tokens", read + written,
            "prompt_tokens_details", "cached_tokens", (json_int_t)total->reused_tokens,
            "completion_tokens_details",
                "reasoning_tokens", (json_int_t)exchange->job.reasoning_tokens,
        "timings", timings_of(total)));
    // clang-format on
    return framed;
}

/* With `id`, it is the start of a call or a whole one. Without, it is a further piece. */
static json_t *call_of(const struct exchange *exchange, const struct block *block, const char *id,
                       json_t *text) {
    bool is_custom = block->tool_kind == TOOL_CUSTOM;
    const char *type = is_custom ? "custom" : "function";
    json_t *call = json_pack("{ss* so}", "name", id ? block->name : NULL,
                             is_custom ? "input" : "arguments", text);
    if (exchange->request.calls_function) return call;
    return json_pack("{ss* ss* so}", "id", id, "type", id ? type : NULL, type, call);
}

static struct label call_id(const struct exchange *exchange, size_t choice, size_t index) {
    return exchange_block_id(exchange, "call_", index * exchange->job.choice_count + choice);
}

/* ---- The whole answer ---- */

static json_t *whole_message(const struct exchange *exchange, size_t index) {
    const struct choice *choice = &exchange->job.choices[index];
    json_t *content = joined_text(choice, DS4P_REPLY_TEXT);
    json_t *calls = choice_made_calls(choice) ? json_array() : NULL;
    if (!content && !calls) content = json_string("");
    if (!is_chat(exchange)) return content;
    for (const struct block *block = choice->blocks; block; block = block->next)
        if (block->is_closed)
            json_array_append_new(calls,
                                  call_of(exchange, block,
                                          call_id(exchange, index, json_array_size(calls)).text,
                                          block_text(block)));
    bool is_single = exchange->request.calls_function;
    json_t *message = json_pack("{ss so? so* sO*}", "role", "assistant", "content", content,
                                "reasoning_content", joined_text(choice, DS4P_REPLY_REASONING),
                                is_single ? "function_call" : "tool_calls",
                                is_single ? json_array_get(calls, 0) : calls);
    json_decref(calls);
    return message;
}

static json_t *whole_answer(const struct exchange *exchange) {
    json_t *choices = json_array();
    for (size_t i = 0; i < exchange->job.choice_count; i++)
        json_array_append_new(choices, choice_of(exchange, &(struct cursor){.choice = i},
                                                 finish_reason(&exchange->job.choices[i]),
                                                 whole_message(exchange, i)));
    return with_usage(exchange, frame(exchange, choices));
}

/* ---- Events ---- */

static json_t *chunk_of(struct exchange *exchange, const char *reason, json_t *delta) {
    if (!delta) delta = is_chat(exchange) ? json_object() : json_string("");
    return frame(exchange, json_pack("[o]", choice_of(exchange, &exchange->sent, reason, delta)));
}

static void send_delta(struct exchange *exchange, json_t *delta) {
    exchange_send(exchange, NULL, chunk_of(exchange, NULL, delta));
}

static void begin_chat(struct exchange *exchange) {
    for (size_t i = 0; i < exchange->job.choice_count; i++)
        exchange_send(exchange, NULL,
                      frame(exchange, json_pack("[{sI s{ss sn} sn sn}]", "index", (json_int_t)i,
                                                "delta", "role", "assistant", "content", "logprobs",
                                                "finish_reason")));
}

static void send_call(struct exchange *exchange, json_t *call) {
    if (exchange->request.calls_function) {
        send_delta(exchange, json_pack("{so}", "function_call", call));
        return;
    }
    json_object_set_new(call, "index", json_integer((json_int_t)exchange->sent.call_index));
    send_delta(exchange, json_pack("{s[o]}", "tool_calls", call));
}

static void open_chat(struct exchange *exchange, const struct block *block) {
    if (block->kind == DS4P_REPLY_CALL)
        send_call(exchange,
                  call_of(exchange, block,
                          call_id(exchange, exchange->sent.choice, exchange->sent.call_index).text,
                          json_string("")));
}

static void extend_chat(struct exchange *exchange, const struct block *block, json_t *text) {
    if (block->kind == DS4P_REPLY_CALL)
        send_call(exchange, call_of(exchange, block, NULL, text));
    else
        send_delta(exchange,
                   json_pack("{so}",
                             block->kind == DS4P_REPLY_TEXT ? "content" : "reasoning_content",
                             text));
}

static void extend_completion(struct exchange *exchange, const struct block *block, json_t *text) {
    (void)block;
    send_delta(exchange, text);
}

static void keep_alive(struct exchange *exchange) {
    json_t *chunk = chunk_of(exchange, NULL, NULL), *progress = exchange_progress(exchange);
    if (progress) json_object_set_new(chunk, "prompt_progress", progress);
    exchange_send(exchange, NULL, chunk);
}

static void end_choice(struct exchange *exchange) {
    exchange_send(exchange, NULL,
                  chunk_of(exchange, finish_reason(exchange_choice(exchange)), NULL));
}

static void end_stream(struct exchange *exchange) {
    if (json_is_true(field(field(exchange->request.body, "stream_options"), "include_usage")))
        exchange_send(exchange, NULL, with_usage(exchange, frame(exchange, json_array())));
    buffer_add_text(&exchange->events, "data: [DONE]\n\n");
}

const struct protocol chat_protocol = {
    .read = read_chat_request,
    .error = openai_error,
    .answer = whole_answer,
    .begin = begin_chat,
    .open = open_chat,
    .extend = extend_chat,
    .end_choice = end_choice,
    .end = end_stream,
    .fail = openai_fail,
    .keep_alive = keep_alive,
};

const struct protocol completions_protocol = {
    .read = read_completion,
    .error = openai_error,
    .answer = whole_answer,
    .extend = extend_completion,
    .end_choice = end_choice,
    .end = end_stream,
    .fail = openai_fail,
    .keep_alive = keep_alive,
};
