#include "tools/server/api/exchange.h"

#include "base/clock.h"

#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

struct exchange *exchange_open(const struct offer *offer, struct buffer *body) {
    unsigned char random[12];
    if (getrandom(random, sizeof random, 0) != sizeof random) return NULL;
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (!exchange) return NULL;
    exchange->created = time(NULL);
    exchange->opened_at = clock_seconds();
    for (size_t i = 0; i < sizeof random; i++) snprintf(exchange->id + 2 * i, 3, "%02x", random[i]);
    request_open(&exchange->request, offer, body->bytes, body->length);
    return exchange;
}

void exchange_prepare(struct exchange *exchange, const struct protocol *protocol,
                      const char *route) {
    exchange->protocol = protocol;
    if (!exchange->request.refusal.status) protocol->read(&exchange->request);
    job_open(&exchange->job, &exchange->request, route);
}

void exchange_close(struct exchange *exchange) {
    if (!exchange) return;
    if (exchange->protocol) job_close(&exchange->job);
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
    exchange->sent.block = block;
    exchange->sent.block_bytes = 0;
    if (block && exchange->protocol->open) exchange->protocol->open(exchange, block);
}

/* True once all of the choice has been sent. */
static bool send_choice(struct exchange *exchange) {
    const struct protocol *protocol = exchange->protocol;
    const struct choice *choice = exchange_choice(exchange);
    struct cursor *sent = &exchange->sent;
    if (!sent->block) start_block(exchange, choice->blocks);
    for (const struct block *block; (block = sent->block); start_block(exchange, block->next)) {
        if (sent->block_bytes < block->text.length)
            protocol->extend(exchange, block,
                             json_stringn(block->text.bytes + sent->block_bytes,
                                          block->text.length - sent->block_bytes));
        sent->block_bytes = block->text.length;
        if (!block->next && !choice->is_finished) break;
        if (protocol->close) protocol->close(exchange, block);
        sent->block_index++;
        sent->call_index += block->kind == DS4P_REPLY_CALL;
    }
    if (choice->is_finished && protocol->end_choice) protocol->end_choice(exchange);
    return choice->is_finished;
}

void exchange_catch_up(struct exchange *exchange) {
    const struct job *job = &exchange->job;
    if (exchange->has_ended) return;
    while (exchange->sent.choice < job->choice_count && send_choice(exchange))
        exchange->sent = (struct cursor){.choice = exchange->sent.choice + 1};
    if (!job->is_finished) return;
    if (job->failure.status)
        exchange->protocol->fail(exchange);
    else if (exchange->protocol->end)
        exchange->protocol->end(exchange);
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

json_t *block_arguments(const struct block *block) {
    struct buffer copy = {0};
    buffer_add(&copy, buffer_text(&block->text), block->text.length);
    json_t *arguments = block->is_closed && copy.bytes
                            ? parse_leniently(copy.bytes, copy.length, NULL)
                            : json_object();
    buffer_free(&copy);
    return arguments;
}

json_t *joined_text(const struct choice *choice, ds4p_reply_part_kind kind) {
    struct buffer joined = {0};
    for (const struct block *block = choice->blocks; block; block = block->next)
        if (block->kind == kind) buffer_add(&joined, buffer_text(&block->text), block->text.length);
    json_t *text = joined.bytes ? json_stringn(joined.bytes, joined.length) : NULL;
    buffer_free(&joined);
    return text;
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

void openai_fail(struct exchange *exchange) {
    exchange_send(exchange, NULL, openai_error(&exchange->job.failure));
}

json_t *exchange_progress(const struct exchange *exchange) {
    const struct watch *watch = &exchange->job.watch;
    if (!exchange->request.shows_progress) return NULL;
    json_int_t total = exchange_choice(exchange)->generation.prompt_tokens;
    json_int_t fresh = watch->prompt_tokens, read = watch->prompt_tokens_read;
    if (fresh == 0 || fresh > total || read > fresh) return NULL;
    return json_pack("{sI sI sI sI}", "total", total, "cache", total - fresh, "processed",
                     total - fresh + read, "time_ms",
                     (json_int_t)(1000 * (clock_seconds() - exchange->opened_at)));
}

json_t *timings_of(const struct generation *generation) {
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
