/* OpenAI's /v1/chat/completions, and /v1/completions, which has the same frame around plain text.
 */
#include "tools/server/api/exchange.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/settings.h"

enum { DEFAULT_COMPLETION_TOKENS = 16 };

/* ---- Requests ---- */

static void read_reply(struct request *request, const json_t *given, json_t *message) {
    const char *reasoning = field_text(request, given, "reasoning_content");
    if (!reasoning) reasoning = field_text(request, given, "reasoning");
    request_extend(request, message, "reasoning", json_string(reasoning));
    if (field(given, "function_call"))
        reject(request, "function_call", "`function_call` is not supported. Use `tool_calls`.");
    const json_t *calls = field_list(request, given, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        const json_t *function = field_object(request, call, "function");
        const char *name = field_required_text(request, function, "name");
        json_t *arguments = field(function, "arguments");
        arguments =
            json_is_string(arguments) ? json_incref(arguments) : json_text_of(request, arguments);
        request_add_call(request, message, field_text(request, call, "id"), name,
                         json_string_value(arguments));
        json_decref(arguments);
    }
}

static void read_message(struct request *request, const json_t *given) {
    static const ds4p_role roles[] = {DS4P_ROLE_USER, DS4P_ROLE_ASSISTANT, DS4P_ROLE_SYSTEM,
                                      DS4P_ROLE_SYSTEM, DS4P_ROLE_TOOL};
    int word =
        field_required_choice(request, given, "role", "user|assistant|system|developer|tool");
    if (word < 0) return;
    json_t *content = field_content(request, given, "content");
    if (!content && roles[word] != DS4P_ROLE_ASSISTANT)
        reject(request, "content", "a message has no `content`.");
    if (roles[word] == DS4P_ROLE_TOOL)
        request_add_result(request, field_text(request, given, "tool_call_id"), content);
    else if (roles[word] == DS4P_ROLE_ASSISTANT)
        read_reply(request, given, request_add_message(request, roles[word], content));
    else
        request_add_message(request, roles[word], content);
}

static void read_template_arguments(struct request *request) {
    json_t *arguments = field_object(request, request->body, "chat_template_kwargs"), *value;
    const char *key;
    json_object_foreach(arguments, key, value) {
        if (is_one_of(key, "enable_thinking|thinking"))
            set_thinking(request, key, field_flag(request, arguments, key, false));
        else if (is_one_of(key, "reasoning_effort"))
            read_effort(request, arguments, key, true);
        else
            reject(request, "chat_template_kwargs",
                   "`chat_template_kwargs` has `%.64s`, which is not supported. Leave it out.",
                   key);
    }
}

static void read_chat(struct request *request) {
    read_common_fields(request, "messages|max_tokens|max_completion_tokens|stop|tools|tool_choice|"
                                "parallel_tool_calls|response_format|reasoning_effort|reasoning|"
                                "thinking|chat_template_kwargs");
    const json_t *body = request->body, *messages = field_list(request, body, "messages");
    if (json_array_size(messages) == 0)
        reject(request, "messages", "`messages` must have at least one message.");
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_message(request, json_array_get(messages, i));
    read_limit(request, "max_tokens");
    read_limit(request, "max_completion_tokens");
    read_stops(request, "stop");
    read_openai_tools(request);
    read_format(request, body, "response_format");
    read_effort(request, field_object(request, body, "reasoning"), "effort", true);
    read_effort(request, body, "reasoning_effort", true);
    read_thinking(request);
    read_template_arguments(request);
}

static void read_completion(struct request *request) {
    read_common_fields(request, "prompt|max_tokens|stop");
    const json_t *prompt = field(request->body, "prompt");
    bool is_wrapped = json_array_size(prompt) == 1 && !json_is_integer(json_array_get(prompt, 0));
    request->prompt = is_wrapped ? json_array_get(prompt, 0) : prompt;
    if (!prompt) reject(request, "prompt", "`prompt` is missing.");
    if (request->limit < 0 || request->limit > DEFAULT_COMPLETION_TOKENS)
        request->limit = DEFAULT_COMPLETION_TOKENS;
    read_limit(request, "max_tokens");
    read_stops(request, "stop");
}

/* ---- Answers ---- */

static bool is_chat(const struct exchange *exchange) {
    return exchange->protocol == &chat_protocol;
}

static const char *finish_reason(const struct job *job) {
    enum ending ending = job->generation.ending;
    if (ending == ENDING_LIMIT || ending == ENDING_CONTEXT) return "length";
    return job_made_calls(job) ? "tool_calls" : "stop";
}

/* Each takes the reference to its last argument. */
static json_t *frame(const struct exchange *exchange, json_t *choices) {
    const char *object = !is_chat(exchange)          ? "text_completion"
                         : exchange->request.streams ? "chat.completion.chunk"
                                                     : "chat.completion";
    return json_pack("{ss ss sI ss so}", "id",
                     exchange_id(exchange, is_chat(exchange) ? "chatcmpl-" : "cmpl-").text,
                     "object", object, "created", (json_int_t)exchange->created, "model",
                     exchange->request.offer->model_id, "choices", choices);
}

static json_t *frame_choice(const struct exchange *exchange, const char *reason, json_t *content) {
    const char *key = !is_chat(exchange) ? "text" : exchange->request.streams ? "delta" : "message";
    return frame(exchange, json_pack("[{si so sn ss?}]", "index", 0, key, content, "logprobs",
                                     "finish_reason", reason));
}

static json_t *with_usage(const struct exchange *exchange, json_t *framed) {
    const struct generation *generation = &exchange->job.generation;
    json_int_t read = (json_int_t)generation->prompt_tokens;
    json_int_t written = (json_int_t)generation->generated_tokens;
    // clang-format off
    json_object_update_new(framed, json_pack("{s{sI sI sI s{sI} s{sI}} so}",
        "usage",
            "prompt_tokens", read,
            "completion_tokens", written,
            "total_tokens", read + written,
            "prompt_tokens_details", "cached_tokens", (json_int_t)generation->reused_tokens,
            "completion_tokens_details",
                "reasoning_tokens", (json_int_t)ds4p_reply_reasoning_tokens(generation->reply),
        "timings", exchange_timings(exchange)));
    // clang-format on
    return framed;
}

static json_t *tool_call(const struct exchange *exchange, const struct block *block, size_t index) {
    return json_pack("{ss ss s{ss so}}", "id", exchange_block_id(exchange, "call_", index).text,
                     "type", "function", "function", "name", block->name, "arguments",
                     block_text(block));
}

/* NULL if there is none of that kind. */
static json_t *joined_text(const struct job *job, ds4p_reply_part_kind kind) {
    struct buffer joined = {0};
    for (const struct block *block = job->blocks; block; block = block->next)
        if (block->kind == kind) buffer_add(&joined, buffer_text(&block->text), block->text.length);
    json_t *text = joined.bytes ? json_stringn(joined.bytes, joined.length) : NULL;
    buffer_free(&joined);
    return text;
}

static json_t *whole_answer(const struct exchange *exchange) {
    const struct job *job = &exchange->job;
    json_t *content = joined_text(job, DS4P_REPLY_TEXT);
    json_t *calls = job_made_calls(job) ? json_array() : NULL;
    if (!content && !calls) content = json_string("");
    for (const struct block *block = job->blocks; block; block = block->next)
        if (block->kind == DS4P_REPLY_CALL)
            json_array_append_new(calls, tool_call(exchange, block, json_array_size(calls)));
    if (is_chat(exchange))
        content = json_pack("{ss so? so* so*}", "role", "assistant", "content", content,
                            "reasoning_content", joined_text(job, DS4P_REPLY_REASONING),
                            "tool_calls", calls);
    return with_usage(exchange, frame_choice(exchange, finish_reason(job), content));
}

static void send_delta(struct exchange *exchange, json_t *delta) {
    exchange_send(exchange, NULL, frame_choice(exchange, NULL, delta));
}

static void begin_chat(struct exchange *exchange) {
    send_delta(exchange, json_pack("{ss sn}", "role", "assistant", "content"));
}

static void extend_chat(struct exchange *exchange, const struct block *block, json_t *text) {
    if (block->kind != DS4P_REPLY_CALL) {
        send_delta(exchange,
                   json_pack("{so}",
                             block->kind == DS4P_REPLY_TEXT ? "content" : "reasoning_content",
                             text));
        return;
    }
    json_decref(text); /* a call comes whole */
    size_t index = 0;
    for (const struct block *other = exchange->job.blocks; other != block; other = other->next)
        index += other->kind == DS4P_REPLY_CALL;
    json_t *call = tool_call(exchange, block, index);
    json_object_set_new(call, "index", json_integer((json_int_t)index));
    send_delta(exchange, json_pack("{s[o]}", "tool_calls", call));
}

static void extend_completion(struct exchange *exchange, const struct block *block, json_t *text) {
    (void)block;
    send_delta(exchange, text);
}

static void end_stream(struct exchange *exchange) {
    json_t *nothing = is_chat(exchange) ? json_object() : json_string("");
    exchange_send(exchange, NULL, frame_choice(exchange, finish_reason(&exchange->job), nothing));
    if (json_is_true(field(field(exchange->request.body, "stream_options"), "include_usage")))
        exchange_send(exchange, NULL, with_usage(exchange, frame(exchange, json_array())));
    buffer_add_text(&exchange->events, "data: [DONE]\n\n");
}

static void fail_stream(struct exchange *exchange) {
    exchange_send(exchange, NULL, openai_error(&exchange->job.failure));
}

const struct protocol chat_protocol = {
    .read = read_chat,
    .error = openai_error,
    .answer = whole_answer,
    .begin = begin_chat,
    .extend = extend_chat,
    .end = end_stream,
    .fail = fail_stream,
    .keep_alive = KEEP_ALIVE_COMMENT,
};

const struct protocol completions_protocol = {
    .read = read_completion,
    .error = openai_error,
    .answer = whole_answer,
    .extend = extend_completion,
    .end = end_stream,
    .fail = fail_stream,
    .keep_alive = KEEP_ALIVE_COMMENT,
};
