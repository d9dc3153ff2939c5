#include "tools/server/routes.h"

#include <string.h>

static const struct route routes[] = {
    {"/", .document = page_document, .needs_no_key = true},
    {"/health", .document = health_document, .needs_no_key = true},
    {"/v1/health", .document = readiness_document, .needs_no_key = true, .never_waits = true},
    {"/api/hello", .document = health_document, .needs_no_key = true}, /* Claude Code's first */
    {"/stats", .document = stats_document},
    {"/metrics", .document = metrics_document},
    {"/props", .document = props_document},
    {"/slots", .document = slots_document},
    {"/server_info", .document = replica_document},
    {"/model_info", .document = replica_document},
    {"/v1/models", .document = models_document},
    {"/v1/models/*", .document = model_document},
    {"/v1/chat/completions", .protocol = &chat_protocol},
    {"/v1/chat/completions/input_tokens", .query = count_chat_tokens, .protocol = &chat_protocol},
    {"/v1/completions", .protocol = &completions_protocol},
    {"/v1/responses", .protocol = &responses_protocol},
    {"/v1/responses/input_tokens", .query = count_response_tokens, .protocol = &responses_protocol},
    {"/v1/messages", .protocol = &messages_protocol},
    {"/v1/messages/count_tokens", .query = count_message_tokens, .protocol = &messages_protocol},
    {"/completion", .protocol = &llama_protocol},
    {"/completions", .protocol = &llama_protocol},
    {"/tokenize", .query = answer_tokenize, .protocol = &llama_protocol},
    {"/detokenize", .query = answer_detokenize, .protocol = &llama_protocol},
    {"/apply-template", .query = answer_apply_template, .protocol = &llama_protocol},
};

static const char *without_version(const char *path) {
    return strncmp(path, "/v1/", strlen("/v1/")) == 0 ? path + strlen("/v1") : path;
}

static bool fits(const char *pattern, const char *path) {
    size_t fixed = strcspn(pattern, "*");
    return strncmp(path, pattern, fixed) == 0 && (pattern[fixed] || !path[fixed]);
}

const struct route *route_find(const char *path, const struct offer *offer) {
    const struct route *found = NULL;
    for (const struct route *route = routes; route < routes + sizeof routes / sizeof *routes;
         route++) {
        if (offer->hides_page && route->document == page_document) continue;
        if (fits(route->path, path)) return route;
        if (!found && fits(without_version(route->path), without_version(path))) found = route;
    }
    return found;
}

/* /completions is llama.cpp's, and also where an OpenAI client goes whose base URL lacks /v1. Only
 * that one must name a model. */
const struct protocol *route_protocol(const struct route *route, const struct request *request) {
    bool is_openai =
        strcmp(route->path, "/completions") == 0 && json_object_get(request->body, "model");
    return is_openai ? &completions_protocol : route->protocol;
}
