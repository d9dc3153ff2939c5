/* ds4-pager serve: answers OpenAI's and Anthropic's APIs over HTTP. */
#include "tools/cli/command.h"
#include "tools/io/files.h"
#include "tools/server/api/exchange.h"
#include "tools/server/request/memory.h"
#include "tools/server/server.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_PORT = 8080, DEFAULT_QUEUE = 64, DEFAULT_KEEP_ALIVE_S = 5 };

struct settings {
    struct session_settings session;
    struct conversation_settings conversation;
    struct sampling_settings sampling;
    const char *host, *api_key, *origins, *alias;
    struct integer port, queue;
    struct real keep_alive;
    int think; /* a ds4p_switch */
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec server_options[] = {
    {{"--host"}, "ADDRESS", OPTION_TEXT, FIELD(host),
     .help = "default: 127.0.0.1, which only this machine can reach"},
    {{"--port"}, "N", OPTION_INTEGER, FIELD(port), .max = 65535,
     .help = "default: 8080; 0 is any that is free"},
    {{"--api-key"}, "KEY", OPTION_TEXT, FIELD(api_key),
     .help = "what clients must send; default: $DS4P_API_KEY, which other users cannot see"},
    {{"--allow-origin"}, "URL,...", OPTION_TEXT, FIELD(origins),
     .help = "sites whose pages may use the server, such as http://localhost:3000; * is all"},
    {{"-a", "--alias"}, "NAME", OPTION_TEXT, FIELD(alias), .help = "the model's id in answers"},
    {{"--queue"}, "N", OPTION_INTEGER, FIELD(queue), .max = 512,
     .help = "requests that may wait for the engine; default: 64"},
    {{"--keep-alive"}, "SECONDS", OPTION_REAL, FIELD(keep_alive), .max = 60,
     .help = "the longest that a stream is silent; default: 5"},
    OPTIONS_END,
};

static const struct option_spec think_options[] = {
    {{"--think"}, "auto|on|off", OPTION_CHOICE, FIELD(think),
     .help = "whether a reasoning model thinks first, unless a request says"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(session.model)},
    {"Server", server_options, 0},
    {"Replies", think_options, 0},
    {NULL, conversation_options, FIELD(conversation)},
    {"Sampling (unless a request says; by default, what the model suggests)", sampling_options,
     FIELD(sampling)},
    {"Memory and speed", session_options, FIELD(session)},
    {0},
};

static enum outcome check_settings(const struct settings *settings) {
    TRY(model_source_check(&settings->session.model));
    if (settings->api_key && !*settings->api_key)
        return misused("--api-key is empty. Give a key, or leave the option out.");
    if (settings->keep_alive.given && settings->keep_alive.value <= 0)
        return misused("--keep-alive takes a time above zero.");
    return session_check_outputs(&settings->session, NULL, NULL);
}

static enum outcome load(struct session *session, const struct settings *settings) {
    TRY(session_open_model(session));
    if (ds4p_chat_format(ds4p_model_tokenizer(session->model)))
        TRY(generation_check_thinking(session, settings->think));
    else
        console_complain("warning: this model has no chat format that ds4-pager knows, so only "
                         "/v1/completions will work.");
    return generation_load(session, &settings->conversation);
}

static enum outcome serve_loaded(struct session *session, const struct settings *settings,
                                 const struct listener *listener) {
    json_t *id = lenient_string(settings->alias ? settings->alias
                                                : ds4p_model_describe(session->model)->name);
    if (!id) return out_of_memory();
    struct memory memory;
    const struct integer *limit = &settings->conversation.limit;
    struct server server = {
        .offer = {.model = session->model,
                  .model_id = json_string_value(id),
                  .started = time(NULL),
                  .context = ds4p_engine_describe(session->engine)->context,
                  .sampling = settings->sampling,
                  .think = settings->think,
                  .limit = limit->given ? limit->value : -1,
                  .memory = &memory},
        .access = {.api_key = settings->api_key ? settings->api_key : environment("DS4P_API_KEY"),
                   .origins = settings->origins,
                   .is_loopback = listener->is_loopback},
        .keep_alive_s =
            settings->keep_alive.given ? settings->keep_alive.value : DEFAULT_KEEP_ALIVE_S,
    };
    if (!listener->is_loopback && !server.access.api_key)
        console_complain("warning: anyone who can reach %s may use the model. Set --api-key.",
                         listener->url.text);
    memory_init(&memory);
    queue_init(&server.queue, session,
               settings->queue.given ? settings->queue.value : DEFAULT_QUEUE);
    enum outcome outcome = server_run(&server, listener);
    queue_destroy(&server.queue);
    memory_destroy(&memory);
    json_decref(id);
    return outcome;
}

static enum outcome serve(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(check_settings(settings));
    struct listener listener;
    TRY(listener_open(&listener, settings->host ? settings->host : "127.0.0.1",
                      settings->port.given ? settings->port.value : DEFAULT_PORT));
    struct session session = {.settings = &settings->session};
    enum outcome outcome = load(&session, settings);
    if (outcome == DONE)
        outcome = serve_loaded(&session, settings, &listener);
    else
        close(listener.fd);
    return session_finish(
        &session, outcome,
        json_pack("{ss ss}", "command", "serve", "stop", session_stop_reason(outcome)));
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Answer OpenAI's and Anthropic's APIs over HTTP",
    .usage = "-m MODEL [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = serve,
};
