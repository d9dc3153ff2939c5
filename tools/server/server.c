#include "tools/server/server.h"

#include "base/bounds.h"
#include "base/clock.h"
#include "platform/program/sockets.h"
#include "tools/server/api/exchange.h"
#include "tools/server/request/log.h"
#include "tools/server/routes.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SPARE_CONNECTIONS = 256,    /* beyond the queue */
    CLOSING_CONNECTIONS = 4096, /* beyond those, whose threads have yet to end */
    IDLE_SECONDS = 120,
    MOST_DRAINED_BYTES = 1 << 30, /* of a body that is refused */
    STREAM_BLOCK_BYTES = 16 << 10,
};

static const double hang_up_poll_s = 0.05, farewell_s = 1;

/* One HTTP request, from its headers until its answer has gone or its client has. */
struct visit {
    struct server *server;
    struct MHD_Connection *connection;
    const struct route *route;
    char path[128]; /* for the log */
    bool is_preflight, is_worth_retrying;
    struct pass pass;
    bool has_pass; /* without one, nothing of the model may be used */
    struct refusal refusal;
    struct buffer body;
    uint64_t received;
    struct exchange *exchange;
    size_t bytes_sent; /* of its events */
};

static const char *header(const struct visit *visit, const char *name) {
    return MHD_lookup_connection_value(visit->connection, MHD_HEADER_KIND, name);
}

/* ---- Answering ---- */

static enum MHD_Result respond(struct visit *visit, unsigned status, const char *type,
                               struct MHD_Response *response) {
    if (!response) return MHD_NO;
    const char *origin = header(visit, "Origin");
    bool shares = access_lists_origin(&visit->server->access, origin);
    const char *const headers[][2] = {
        {"Content-Type", type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", "no"}, /* or nginx would hold events back */
        {"Content-Security-Policy",
         visit->route && visit->route->document == page_document
             ? "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
               "img-src data:; connect-src 'self'; frame-ancestors 'none'"
             : NULL},
        {"Retry-After", status == HTTP_TOO_MANY ? "5" : NULL},
        /* The official clients would otherwise try again, in vain. */
        {"X-Should-Retry", status >= HTTP_FAILED && !visit->is_worth_retrying ? "false" : NULL},
        {"Access-Control-Allow-Origin", shares ? origin : NULL},
        {"Access-Control-Allow-Methods", shares ? "GET, POST" : NULL},
        {"Access-Control-Allow-Headers",
         shares ? header(visit, "Access-Control-Request-Headers") : NULL},
    };
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
        if (headers[i][1]) MHD_add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result result = MHD_queue_response(visit->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result send_document(struct visit *visit, struct document document) {
    struct MHD_Response *response =
        document.body.bytes && !document.body.is_out_of_memory
            ? MHD_create_response_from_buffer(document.body.length, document.body.bytes,
                                              MHD_RESPMEM_MUST_COPY)
            : NULL;
    buffer_free(&document.body);
    return respond(visit, document.status, document.type, response);
}

static enum MHD_Result send_error(struct visit *visit, const struct refusal *refusal) {
    const struct protocol *protocol = visit->route ? visit->route->protocol : NULL;
    if (!protocol)
        protocol = header(visit, "anthropic-version") ? &messages_protocol : &chat_protocol;
    visit->is_worth_retrying = refusal->is_passing;
    return send_document(visit, json_document(refusal->status, protocol->error(refusal)));
}

static enum MHD_Result send_refusal(struct visit *visit, const struct refusal *refusal) {
    log_refusal(visit->path, refusal);
    return send_error(visit, refusal);
}

/* libmicrohttpd notices only when it next writes. */
static bool has_hung_up(const struct visit *visit) {
    return socket_has_hung_up(connection_socket(visit->connection));
}

/* A wait of ours does not count as the client's idleness. */
static void count_idleness(const struct visit *visit, bool counts) {
    MHD_set_connection_option(visit->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              counts ? (unsigned)IDLE_SECONDS : 0U);
}

static enum MHD_Result send_whole_answer(struct visit *visit) {
    struct job *job = &visit->exchange->job;
    count_idleness(visit, false);
    pthread_mutex_lock(&job->lock);
    while (!job->is_finished && !has_hung_up(visit)) job_await(job, hang_up_poll_s);
    bool is_finished = job->is_finished;
    pthread_mutex_unlock(&job->lock);
    count_idleness(visit, true);
    if (!is_finished) return MHD_NO;
    if (job->failure.status) return send_error(visit, &job->failure);
    return send_document(
        visit, json_document(MHD_HTTP_OK, visit->exchange->protocol->answer(visit->exchange)));
}

/* Returns once there is something to send, or nothing more will be. */
static void await_events(struct visit *visit) {
    struct exchange *exchange = visit->exchange;
    double due = clock_seconds() + visit->server->keep_alive_s;
    pthread_mutex_lock(&exchange->job.lock);
    exchange_catch_up(exchange);
    while (exchange->events.length == 0 && !exchange->has_ended && !has_hung_up(visit)) {
        if (clock_seconds() >= due && exchange->sent.choice < exchange->job.choice_count)
            exchange->protocol->keep_alive(exchange);
        else
            job_await(&exchange->job, hang_up_poll_s);
        exchange_catch_up(exchange);
    }
    pthread_mutex_unlock(&exchange->job.lock);
}

static ssize_t read_events(void *user, uint64_t position, char *bytes, size_t room) {
    (void)position;
    struct visit *visit = user;
    struct buffer *events = &visit->exchange->events;
    if (events->length == 0) await_events(visit);
    if (events->is_out_of_memory) return MHD_CONTENT_READER_END_WITH_ERROR;
    if (events->length == 0)
        return visit->exchange->has_ended ? MHD_CONTENT_READER_END_OF_STREAM
                                          : MHD_CONTENT_READER_END_WITH_ERROR;
    size_t length = smaller(events->length - visit->bytes_sent, room);
    memcpy(bytes, events->bytes + visit->bytes_sent, length);
    visit->bytes_sent += length;
    if (visit->bytes_sent == events->length) {
        buffer_drop(events, events->length);
        visit->bytes_sent = 0;
    }
    return (ssize_t)length;
}

static enum MHD_Result answer_query(struct visit *visit, struct request *request) {
    json_t *answer = request->refusal.status ? NULL : visit->route->query(request);
    if (!request->refusal.status) return send_document(visit, json_document(MHD_HTTP_OK, answer));
    json_decref(answer);
    return send_refusal(visit, &request->refusal);
}

static enum MHD_Result answer_post(struct visit *visit) {
    struct exchange *exchange = visit->exchange =
        exchange_open(&visit->server->offer, &visit->body);
    buffer_free(&visit->body);
    if (!exchange) return MHD_NO;
    if (visit->route->query) return answer_query(visit, &exchange->request);
    const struct protocol *protocol = route_protocol(visit->route, &exchange->request);
    exchange_prepare(exchange, protocol, visit->route->path);
    const struct refusal *refusal = &exchange->request.refusal;
    if (!refusal->status) queue_submit(&visit->server->queue, &exchange->job);
    if (refusal->status) return send_refusal(visit, refusal);
    if (!exchange->request.streams) return send_whole_answer(visit);
    if (protocol->begin) protocol->begin(exchange);
    return respond(visit, MHD_HTTP_OK, "text/event-stream; charset=utf-8",
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                     read_events, visit, NULL));
}

static enum MHD_Result answer(struct visit *visit) {
    connections_touch(&visit->server->connections, visit->connection, true);
    if (visit->body.is_out_of_memory) refuse_for_memory(&visit->refusal);
    if (visit->refusal.status) return send_refusal(visit, &visit->refusal);
    if (visit->is_preflight)
        return respond(visit, MHD_HTTP_NO_CONTENT, NULL,
                       MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
    if (visit->route->document) return send_document(visit, visit->route->document(visit->server));
    return answer_post(visit);
}

/* ---- Receiving ---- */

static void check_size(struct visit *visit, uint64_t bytes) {
    if (visit->has_pass && bytes > offer_body_limit(&visit->server->offer))
        refuse_for_size(&visit->refusal, &visit->server->offer);
}

static void check_headers(struct visit *visit, const char *path, const char *method) {
    const struct access *access = &visit->server->access;
    const struct route *route = visit->route = route_find(path, &visit->server->offer);
    snprintf(visit->path, sizeof visit->path, "%s", path);
    visit->is_preflight = strcmp(method, "OPTIONS") == 0;
    access_check_site(access, header(visit, "Host"), header(visit, "Origin"), &visit->refusal);
    if (!route) {
        refuse(&visit->refusal, HTTP_NOT_FOUND, NULL,
               "there is no route %.200s. OpenAI's clients need a base URL that ends in /v1, and "
               "Anthropic's one that does not.",
               path);
    } else if (!visit->is_preflight) {
        if (!route->needs_no_key)
            access_check_key(access, header(visit, "Authorization"), header(visit, "x-api-key"),
                             &visit->refusal);
        const char *wanted = route->document ? "GET" : "POST";
        if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, wanted) != 0)
            refuse(&visit->refusal, HTTP_BAD_METHOD, NULL, "%s takes only %s.", route->path,
                   wanted);
    }
}

/* Waits while the model loads. False if the client has given up. */
static bool await_model(struct visit *visit) {
    if (visit->refusal.status || visit->is_preflight || visit->route->never_waits) return true;
    struct queue *queue = &visit->server->queue;
    connections_touch(&visit->server->connections, visit->connection, true);
    count_idleness(visit, false);
    visit->pass.socket = connection_socket(visit->connection);
    enum gate_state state;
    do state = gate_enter(&queue->gate, &visit->pass, hang_up_poll_s);
    while (state == GATE_LOADING && !has_hung_up(visit));
    count_idleness(visit, true);
    visit->has_pass = state == GATE_OPEN;
    /* Health has its own way to say so. */
    if (state == GATE_SHUT && visit->route->document != health_document)
        queue_state(queue, &visit->refusal);
    return state != GATE_LOADING;
}

static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_bytes, void **state) {
    (void)version;
    struct visit *visit = *state;
    if (!visit) {
        if (!(visit = *state = calloc(1, sizeof *visit))) return MHD_NO;
        *visit = (struct visit){.server = server, .connection = connection};
        visit->server->requests++;
        check_headers(visit, path, method);
        if (!await_model(visit)) return MHD_NO;
        connections_touch(&visit->server->connections, connection, false);
        const char *announced = header(visit, "Content-Length");
        uint64_t length = announced ? strtoull(announced, NULL, 10) : 0;
        check_size(visit, length);
        /* A client that is still writing would miss the answer, so a refusal waits for the body. */
        return visit->refusal.status && length > MOST_DRAINED_BYTES ? answer(visit) : MHD_YES;
    }
    if (*upload_bytes == 0) return answer(visit);
    connections_touch(&visit->server->connections, connection, false);
    check_size(visit, visit->received += *upload_bytes);
    if (visit->has_pass && !visit->refusal.status)
        buffer_add(&visit->body, upload, *upload_bytes);
    else if (visit->received > MOST_DRAINED_BYTES)
        return MHD_NO;
    *upload_bytes = 0;
    return MHD_YES;
}

static void on_completed(void *server, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)server, (void)reason;
    struct visit *visit = *state;
    if (!visit) return;
    if (visit->exchange) queue_withdraw(&visit->server->queue, &visit->exchange->job);
    exchange_close(visit->exchange);
    if (visit->has_pass) gate_leave(&visit->server->queue.gate, &visit->pass);
    buffer_free(&visit->body);
    connections_touch(&visit->server->connections, connection, false);
    visit->server->requests--;
    free(visit);
    *state = NULL;
}

enum outcome server_start(struct server *server, const struct listener *listener) {
    connections_init(&server->connections, server->queue.limit + SPARE_CONNECTIONS);
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, (MHD_socket)listener->fd,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, connections_notice, &server->connections,
        MHD_OPTION_CONNECTION_LIMIT, server->connections.limit + CLOSING_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_END);
    // clang-format on
    if (server->daemon) return DONE;
    connections_destroy(&server->connections);
    return failed("libmicrohttpd could not start. Check the limits on threads and files.");
}

void server_stop(struct server *server, const char *reason) {
    queue_close(&server->queue, reason);
    /* Let clients hear why their requests ended. */
    for (double end = clock_seconds() + farewell_s; server->requests > 0 && clock_seconds() < end;)
        usleep((useconds_t)(hang_up_poll_s * 1e6));
    MHD_stop_daemon(server->daemon);
    connections_destroy(&server->connections);
}
