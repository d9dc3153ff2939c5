#include "tools/server/documents.h"

#include "platform/program/memory_stream.h"
#include "tools/report/render.h"
#include "tools/server/api/queries.h"
#include "tools/server/jobs/strings.h"
#include "tools/server/page/page.h"

#include <stdlib.h>
#include <time.h>

enum { HTTP_OK = 200 };

struct document json_document(unsigned status, json_t *json) {
    struct document document = {.status = status, .type = "application/json"};
    char *text = json_dumps(json, JSON_COMPACT);
    if (text) buffer_add_text(&document.body, text);
    free(text);
    json_decref(json);
    return document;
}

struct document page_document(struct server *server) {
    (void)server;
    struct document document = {.status = HTTP_OK, .type = "text/html; charset=utf-8"};
    buffer_add(&document.body, (const char *)page_html, page_html_length);
    return document;
}

/* It needs no key, so the cause, which may name files, is left to /stats. */
struct document health_document(struct server *server) {
    struct refusal closure;
    queue_state(&server->queue, &closure);
    if (!closure.status) return json_document(HTTP_OK, json_pack("{ss}", "status", "ok"));
    const char *cause = server->access.api_key ? "the engine has stopped." : closure.message;
    return json_document(closure.status,
                         json_pack("{ss so}", "status", "failed", "error", lenient_string(cause)));
}

struct document readiness_document(struct server *server) {
    if (server->queue.gate.state != GATE_LOADING) return health_document(server);
    const struct activity *activity = &server->queue.session->activity;
    // clang-format off
    return json_document(HTTP_UNAVAILABLE, json_pack("{ss ss sI sI}",
        "status", "loading",
        "stage", activity->loads_experts ? "experts" : "weights",
        "loaded_bytes", (json_int_t)activity->loaded_bytes,
        "total_bytes", (json_int_t)activity->bytes_to_load));
    // clang-format on
}

static json_t *make_report(struct server *server) {
    /* In this order, the report has all the work of the requests that are counted. */
    struct refusal closure;
    struct queue_counters counters = queue_state(&server->queue, &closure);
    json_t *report;
    if (session_report(server->queue.session, &report) != DONE) return NULL;
    // clang-format off
    json_object_set_new(report, "server", json_pack("{so? sI sI s{sI sI sI sI} s{sI sI sI}}",
        "error", closure.status ? lenient_string(closure.message) : NULL,
        "waiting", (json_int_t)counters.waiting,
        "running", (json_int_t)counters.running,
        "requests",
            "completed", (json_int_t)counters.completed,
            "cancelled", (json_int_t)counters.cancelled,
            "failed", (json_int_t)counters.failed,
            "turned_away", (json_int_t)counters.turned_away,
        "tokens",
            "prompt", (json_int_t)counters.prompt_tokens,
            "reused", (json_int_t)counters.reused_tokens,
            "generated", (json_int_t)counters.generated_tokens));
    // clang-format on
    return report;
}

struct document stats_document(struct server *server) {
    return json_document(HTTP_OK, make_report(server));
}

static void print_gauge(FILE *out, const char *name, const char *help, json_int_t value) {
    render_prometheus_header(make_label("server_%s", name).text, help, out);
    fprintf(out, "ds4pager_server_%s %lld\n", name, value);
}

static void print_counters(FILE *out, const json_t *server, const char *name, const char *label,
                           const char *help) {
    render_prometheus_header(make_label("server_%s_total", name).text, help, out);
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(server, name), key, value) {
        fprintf(out, "ds4pager_server_%s_total{%s=\"%s\"} %lld\n", name, label, key,
                json_integer_value(value));
    }
}

static void print_metrics(const json_t *report, FILE *out) {
    const json_t *server = json_object_get(report, "server");
    render_prometheus(report, out);
    print_gauge(out, "healthy", "Whether the engine takes requests.",
                json_is_null(json_object_get(server, "error")));
    print_gauge(out, "waiting", "Requests in the queue.",
                json_integer_value(json_object_get(server, "waiting")));
    print_gauge(out, "running", "Requests that the engine is working on.",
                json_integer_value(json_object_get(server, "running")));
    print_counters(out, server, "requests", "outcome", "Requests that reached the queue.");
    print_counters(out, server, "tokens", "kind", "Tokens of requests; prompt includes reused.");
}

struct document metrics_document(struct server *server) {
    struct document document = {.status = HTTP_OK,
                                .type = "text/plain; version=0.0.4; charset=utf-8"};
    json_t *report = make_report(server);
    struct memory_stream stream;
    FILE *out = report ? memory_stream_open(&stream) : NULL;
    if (out) {
        print_metrics(report, out);
        document.body.bytes = memory_stream_close(&stream);
        document.body.length = stream.length;
    }
    json_decref(report);
    return document;
}

/* With the keys of both OpenAI and Anthropic. */
static json_t *describe_model(const struct offer *offer) {
    char date[32];
    struct tm started;
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){offer->started}, &started));
    // clang-format off
    return json_pack("{ss ss ss sI ss ss so ss si si}",
        "id", offer->model_id,
        "object", "model",
        "type", "model",
        "created", (json_int_t)offer->started,
        "created_at", date,
        "owned_by", "ds4-pager",
        "display_name", lenient_string(ds4p_model_describe(offer->model)->name),
        "lifecycle", "active",
        "context_length", offer->context,
        "max_input_tokens", offer->context - 1);
    // clang-format on
}

struct document model_document(struct server *server) {
    return json_document(HTTP_OK, describe_model(&server->offer));
}

struct document models_document(struct server *server) {
    const char *id = server->offer.model_id;
    return json_document(HTTP_OK, json_pack("{ss s[o] sb ss ss}", "object", "list", "data",
                                            describe_model(&server->offer), "has_more", false,
                                            "first_id", id, "last_id", id));
}

static json_t *default_settings(const struct offer *offer) {
    ds4p_sampler_options sampling = sampling_choose(&offer->sampling, offer->model);
    return json_pack("{si si so}", "id", 0, "n_ctx", offer->context, "params",
                     describe_sampling(&sampling, offer->limit));
}

struct document props_document(struct server *server) {
    const struct offer *offer = &server->offer;
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(offer->model);
    const char *template = ds4p_chat_template(tokenizer);
    bool calls_tools = ds4p_chat_abilities(tokenizer) & DS4P_CAN_CALL_TOOLS;
    // clang-format off
    return json_document(HTTP_OK, json_pack("{so si ss so ss? so s{sb sb} s{sb sb} ss sb}",
        "default_generation_settings", default_settings(offer),
        "total_slots", server->queue.scheduler.slot_count,
        "model_alias", offer->model_id,
        "model_path", lenient_string(ds4p_model_describe(offer->model)->expert_path),
        "chat_format", ds4p_chat_format(tokenizer),
        "chat_template", lenient_string(template ? template : ""),
        "chat_template_caps", "supports_tools", calls_tools, "supports_tool_calls", calls_tools,
        "modalities", "vision", false, "audio", false,
        "build_info", "ds4-pager " DS4P_VERSION,
        "is_sleeping", (bool)server->queue.session->activity.is_asleep));
    // clang-format on
}

static json_t *describe_slot(struct server *server, uint32_t index) {
    struct slot_state state = queue_slot_state(&server->queue, index);
    json_t *slot = default_settings(&server->offer);
    // clang-format off
    json_object_update_new(slot, json_pack("{si sb sb sI sI}",
        "id", index,
        "is_processing", state.is_processing,
        "speculative", server->queue.session->options.draft != DS4P_SWITCH_OFF,
        "n_prompt_tokens", (json_int_t)state.prompt_tokens,
        "n_prompt_tokens_processed", (json_int_t)state.prompt_tokens_read));
    // clang-format on
    return slot;
}

struct document slots_document(struct server *server) {
    json_t *slots = json_array();
    for (uint32_t i = 0; i < server->queue.scheduler.slot_count; i++)
        json_array_append_new(slots, describe_slot(server, i));
    return json_document(HTTP_OK, slots);
}

/* Given a `model_path`, the router would try to fetch a tokenizer, for which it has no use here. */
struct document replica_document(struct server *server) {
    return json_document(HTTP_OK,
                         json_pack("{ss ss sb}", "served_model_name", server->offer.model_id,
                                   "version", DS4P_VERSION, "is_generation", true));
}
