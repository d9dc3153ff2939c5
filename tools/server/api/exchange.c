#include "tools/server/api/exchange.h"

#include "tools/io/safe_text.h"

#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

struct exchange *exchange_open(const struct protocol *protocol, const struct offer *offer,
                               const char *route, struct buffer *body) {
    unsigned char random[12];
    if (getrandom(random, sizeof random, 0) != sizeof random) return NULL;
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (!exchange) return NULL;
    exchange->protocol = protocol;
    exchange->created = time(NULL);
    for (size_t i = 0; i < sizeof random; i++) snprintf(exchange->id + 2 * i, 3, "%02x", random[i]);
    request_open(&exchange->request, offer, body->bytes, body->length);
    if (!exchange->request.refusal.status) protocol->read(&exchange->request);
    job_open(&exchange->job, &exchange->request, route);
    return exchange;
}

void exchange_close(struct exchange *exchange) {
    if (!exchange) return;
    job_close(&exchange->job);
    request_close(&exchange->request);
    buffer_free(&exchange->events);
    free(exchange);
}

void exchange_send(struct exchange *exchange, const char *name, json_t *data) {
    struct buffer *events = &exchange->events;
    char *text = json_dumps(data, JSON_COMPACT);
    const char *pieces[] = {"event: ", name, "\n", "data: ", text, "\n\n"};
    for (size_t i = name ? 0 : 3; text && i < sizeof pieces / sizeof *pieces; i++)
        buffer_add_text(events, pieces[i]);
    events->is_out_of_memory |= !text;
    exchange->event_count++;
    free(text);
    json_decref(data);
}

static void start_block(struct exchange *exchange, const struct block *block) {
    exchange->block = block;
    exchange->block_sent = 0;
    if (block && exchange->protocol->open) exchange->protocol->open(exchange, block);
}

void exchange_catch_up(struct exchange *exchange) {
    const struct protocol *protocol = exchange->protocol;
    const struct job *job = &exchange->job;
    if (exchange->has_ended) return;
    if (!exchange->block) start_block(exchange, job->blocks);
    for (const struct block *block; (block = exchange->block); start_block(exchange, block->next)) {
        size_t sent = exchange->block_sent;
        if (sent < block->text.length)
            protocol->extend(exchange, block,
                             json_stringn(block->text.bytes + sent, block->text.length - sent));
        exchange->block_sent = block->text.length;
        if (!block->next && (!job->is_finished || job->failure.status)) break;
        if (protocol->close) protocol->close(exchange, block);
        exchange->block_index++;
    }
    if (!job->is_finished) return;
    (job->failure.status ? protocol->fail : protocol->end)(exchange);
    exchange->has_ended = true;
}

struct label exchange_id(const struct exchange *exchange, const char *prefix) {
    return make_label("%s%s", prefix, exchange->id);
}

struct label exchange_block_id(const struct exchange *exchange, const char *prefix, size_t index) {
    return make_label("%s%s%zu", prefix, exchange->id, index);
}

json_t *block_text(const struct block *block) {
    return json_stringn(buffer_text(&block->text), block->text.length);
}

json_t *lenient_string(const char *text) {
    char *valid = NULL;
    size_t length;
    FILE *out = open_memstream(&valid, &length);
    if (!out) return NULL;
    safe_text_print(text, out);
    json_t *string = fclose(out) == 0 ? json_string(valid) : NULL;
    free(valid);
    return string;
}

json_t *openai_error(const struct refusal *refusal) {
    const char *type = refusal->status >= HTTP_FAILED         ? "server_error"
                       : refusal->status == HTTP_TOO_MANY     ? "rate_limit_error"
                       : refusal->status == HTTP_UNAUTHORIZED ? "authentication_error"
                       : refusal->status == HTTP_FORBIDDEN    ? "permission_error"
                                                              : "invalid_request_error";
    return json_pack(
        "{s{so ss so? ss?}}", "error", "message", lenient_string(refusal->message), "type", type,
        "param", refusal->field[0] ? lenient_string(refusal->field) : NULL, "code", refusal->code);
}

json_t *exchange_timings(const struct exchange *exchange) {
    const struct generation *generation = &exchange->job.generation;
    size_t read = generation->prompt_tokens - generation->reused_tokens;
    // clang-format off
    return json_pack("{sI sI sf sf sI sf sf}",
        "cache_n", (json_int_t)generation->reused_tokens,
        "prompt_n", (json_int_t)read,
        "prompt_ms", 1000 * generation->prompt_seconds,
        "prompt_per_second", ratio(read, generation->prompt_seconds),
        "predicted_n", (json_int_t)generation->generated_tokens,
        "predicted_ms", 1000 * generation->reply_seconds,
        "predicted_per_second", ratio(generation->decoded_tokens, generation->reply_seconds));
    // clang-format on
}
