/* ds4-pager serve: answers OpenAI's and Anthropic's APIs over HTTP. */
#include "tools/cli/command.h"
#include "tools/cli/spelling.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"
#include "tools/io/text_file.h"
#include "tools/server/api/exchange.h"
#include "tools/server/request/memory.h"
#include "tools/server/server.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_PORT = 8080, DEFAULT_SLOTS = 4, DEFAULT_QUEUE = 64, DEFAULT_KEEP_ALIVE_S = 5 };

struct settings {
    struct session_settings session;
    struct conversation_settings conversation;
    struct sampling_settings sampling;
    const char *host, *api_key, *key_file, *origins, *alias;
    const char *template_arguments, *effort;
    struct integer port, slots, queue, sleep_after;
    struct real keep_alive;
    int think; /* a ds4p_switch */
    bool keep_thinking, fresh, hides_page;
};

/* What is made of the settings before the model is opened. Both are ours to free, or NULL. */
struct prepared {
    char *keys; /* a line for each */
    char *template_arguments;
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
    {{"--api-key-file"}, "FILE", OPTION_TEXT, FIELD(key_file),
     .help = "more keys, one a line; a line that starts with # is none"},
    {{"--allow-origin"}, "URL,...", OPTION_TEXT, FIELD(origins),
     .help = "sites whose pages may use the server, such as http://localhost:3000; * is all"},
    {{"-a", "--alias"}, "NAME", OPTION_TEXT, FIELD(alias), .help = "the model's id in answers"},
    {{"-np", "--parallel"}, "N", OPTION_INTEGER, FIELD(slots), .min = 1, .max = MOST_GENERATIONS,
     .as_default = "-1|0", .help = "requests that run at once, sharing the context; default: 4"},
    {{"--queue"}, "N", OPTION_INTEGER, FIELD(queue), .max = 512,
     .help = "requests that may wait for the engine; default: 64"},
    {{"--keep-alive"}, "SECONDS", OPTION_REAL, FIELD(keep_alive), .max = 60,
     .help = "the longest that a stream is silent; default: 5"},
    {{"--sleep-idle-seconds"}, "N", OPTION_INTEGER, FIELD(sleep_after), .min = 1, .max = INT32_MAX,
     .as_default = "-1|0", .help = "free the VRAM after so long, until the next request; default: never"},
    {{"--no-webui", "--no-ui"}, NULL, OPTION_FLAG, FIELD(hides_page), .help = "serve no page at /"},
    {{"--no-cache-prompt"}, NULL, OPTION_FLAG, FIELD(fresh),
     .help = "read every prompt whole, unless a request has \"cache_prompt\": true"},
    OPTIONS_END,
};

static const struct option_spec think_options[] = {
    {{"--think"}, "auto|on|off", OPTION_CHOICE, FIELD(think),
     .help = "whether a reasoning model thinks first, unless a request says"},
    {{"--reasoning-effort"}, "LEVEL", OPTION_TEXT, FIELD(effort),
     .help = "how hard it thinks, such as low or high, unless a request says"},
    {{"--keep-thinking", "--reasoning-preserve"}, NULL, OPTION_FLAG, FIELD(keep_thinking),
     .help = "earlier turns' thinking stays in the prompt, so that an agent's is not read again"},
    {{"--chat-template-kwargs"}, "JSON", OPTION_TEXT, FIELD(template_arguments),
     .help = "the default chat_template_kwargs, such as {\"enable_thinking\": false}"},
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

static void add_key(struct buffer *keys, const char *key, size_t length) {
    if (keys->length > 0) buffer_add_text(keys, "\n");
    buffer_add(keys, key, length);
}

static enum outcome add_keys_of_file(struct buffer *keys, const char *path) {
    char *text;
    TRY(text_file_read(path, &text, &(size_t){0}));
    size_t before = keys->length;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t");
        size_t length = strlen(line);
        while (length > 0 && strchr(" \t", line[length - 1])) length--;
        if (length > 0 && line[0] != '#') add_key(keys, line, length);
    }
    free(text);
    if (keys->length > before || keys->is_out_of_memory) return DONE;
    return failed("%s has no key. Write one a line, or leave --api-key-file out.", path);
}

static enum outcome prepare_keys(const struct settings *settings, char **lines) {
    const char *key =
        settings->api_key || settings->key_file ? settings->api_key : environment("DS4P_API_KEY");
    struct buffer keys = {0};
    if (key) add_key(&keys, key, strlen(key));
    enum outcome outcome = settings->key_file ? add_keys_of_file(&keys, settings->key_file) : DONE;
    *lines = keys.bytes;
    return keys.is_out_of_memory ? out_of_memory() : outcome;
}

static enum outcome prepare_template_arguments(const struct settings *settings, char **text) {
    static const char efforts[] = "default|none|minimal|low|medium|high|xhigh|max";
    const char *given = settings->template_arguments, *effort = settings->effort;
    if (!given && !effort) return DONE;
    if (effort && word_index(effort, efforts) < 0)
        return misused("--reasoning-effort takes one of %s, not '%s'.", efforts, effort);
    json_t *arguments = json_loads(given ? given : "{}", 0, NULL);
    if (!json_is_object(arguments)) {
        json_decref(arguments);
        return misused("--chat-template-kwargs takes a JSON object, in quotes for the shell, as in "
                       "'{\"enable_thinking\": false}'; not '%s'.",
                       given);
    }
    if (!effort || json_object_set_new(arguments, "reasoning_effort", json_string(effort)) == 0)
        *text = json_dumps(arguments, 0);
    json_decref(arguments);
    return *text ? DONE : out_of_memory();
}

static enum outcome load(struct session *session, const struct settings *settings) {
    if (ds4p_chat_format(ds4p_model_tokenizer(session->model)))
        TRY(generation_check_thinking(
            session, conversation_think(&settings->conversation, settings->think)));
    else
        console_complain("warning: this model has no chat format that ds4-pager knows, so only "
                         "/v1/completions will work.");
    return generation_load(session, &settings->conversation);
}

/* `id` keeps the offer's, and is the caller's to release. */
static enum outcome load_and_offer(struct server *server, const struct settings *settings,
                                   json_t **id) {
    struct session *session = server->queue.session;
    TRY(load(session, settings));
    json_decref(*id);
    *id = lenient_string(settings->alias ? settings->alias
                                         : ds4p_model_describe(session->model)->name);
    server->offer.model = session->model;
    server->offer.model_id = json_string_value(*id);
    server->offer.context = ds4p_engine_describe(session->engine)->context;
    if (!*id) return out_of_memory();
    queue_open(&server->queue);
    return DONE;
}

static enum outcome load_again(struct server *server, const struct settings *settings,
                               json_t **id) {
    console_complain("the engine has failed, so the model is being loaded again.");
    gate_drain(&server->queue.gate);
    session_save(server->queue.session);
    TRY(session_reopen(server->queue.session));
    TRY(load_and_offer(server, settings, id));
    console_note("Serving again, as the model %s", server->offer.model_id);
    return DONE;
}

static uint64_t requests_completed(struct server *server) {
    return queue_state(&server->queue, &(struct refusal){0}).completed;
}

/* Loads again after each fault, for as long as that helps. */
static enum outcome keep_serving(struct server *server, const struct settings *settings,
                                 json_t **id) {
    for (uint64_t at_last_fault = UINT64_MAX; queue_serve(&server->queue) != DONE;) {
        if (interrupt_signal()) return FAILED;
        if (requests_completed(server) == at_last_fault)
            return failed("the engine has failed again before any request was completed, so the "
                          "server stops. Mend the cause above, and start it again.");
        at_last_fault = requests_completed(server);
        enum outcome outcome = load_again(server, settings, id);
        if (outcome == INTERRUPTED) return outcome;
        if (outcome != DONE)
            return failed("the model could not be loaded again, so the server stops. Mend the "
                          "cause above, and start it again.");
    }
    return DONE;
}

static enum outcome run_server(struct server *server, const struct settings *settings,
                               const struct listener *listener) {
    TRY(server_start(server, listener));
    console_note("Address  %s, where requests wait until the model has loaded", listener->url.text);
    json_t *id = NULL;
    enum outcome outcome = session_open_model(server->queue.session);
    if (outcome == DONE) outcome = load_and_offer(server, settings, &id);
    if (outcome == DONE) {
        if (!listener->is_loopback && !server->access.api_key)
            console_complain("warning: anyone who can reach %s may use the model. Set --api-key.",
                             listener->url.text);
        console_note("Listening on %s, as the model %s", listener->url.text,
                     server->offer.model_id);
        outcome = keep_serving(server, settings, &id);
    }
    server_stop(server, outcome == DONE || outcome == INTERRUPTED
                            ? "the server is stopping."
                            : "the server is stopping after a failure. Its log has the cause.");
    if (outcome == DONE) session_save(server->queue.session);
    json_decref(id);
    return outcome;
}

/* All of it that does not depend on the model. */
static struct offer make_offer(const struct settings *settings, const struct prepared *prepared,
                               struct memory *memory) {
    const struct integer *limit = &settings->conversation.limit;
    return (struct offer){
        .started = time(NULL),
        .sampling = settings->sampling,
        .think = conversation_think(&settings->conversation, settings->think),
        .keep_reasoning = settings->keep_thinking ? DS4P_SWITCH_ON : DS4P_SWITCH_AUTO,
        .thinking_budget = conversation_thinking_budget(&settings->conversation),
        .template_arguments = prepared->template_arguments,
        .limit = limit->given ? limit->value : -1,
        .has_alias = settings->alias != NULL,
        .hides_page = settings->hides_page,
        .fresh = settings->fresh,
        .memory = memory,
    };
}

static enum outcome serve_prepared(const struct settings *settings,
                                   const struct prepared *prepared) {
    struct listener listener;
    TRY(listener_open(&listener, settings->host ? settings->host : "127.0.0.1",
                      settings->port.given ? settings->port.value : DEFAULT_PORT));
    struct saves saves;
    saves_open(&saves, &settings->conversation);
    struct session session = {.settings = &settings->session, .saves = &saves};
    struct memory memory;
    memory_init(&memory, &saves);
    struct server server = {
        .offer = make_offer(settings, prepared, &memory),
        .access = {.api_key = prepared->keys,
                   .origins = settings->origins,
                   .is_loopback = listener.is_loopback},
        .keep_alive_s =
            settings->keep_alive.given ? settings->keep_alive.value : DEFAULT_KEEP_ALIVE_S,
    };
    queue_init(&server.queue, &session,
               settings->queue.given ? settings->queue.value : DEFAULT_QUEUE,
               settings->slots.given ? settings->slots.value : DEFAULT_SLOTS,
               settings->sleep_after.given ? (double)settings->sleep_after.value : INFINITY);
    enum outcome outcome = run_server(&server, settings, &listener);
    queue_destroy(&server.queue);
    memory_destroy(&memory);
    return session_finish(
        &session, outcome,
        json_pack("{ss ss}", "command", "serve", "stop", session_stop_reason(outcome)));
}

static enum outcome serve(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(check_settings(settings));
    console_never_wait();
    struct prepared prepared = {0};
    enum outcome outcome = prepare_keys(settings, &prepared.keys);
    if (outcome == DONE)
        outcome = prepare_template_arguments(settings, &prepared.template_arguments);
    if (outcome == DONE) outcome = serve_prepared(settings, &prepared);
    free(prepared.keys);
    free(prepared.template_arguments);
    return outcome;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Answer OpenAI's and Anthropic's APIs over HTTP",
    .usage = "-m MODEL [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_llama_options = true,
    .run = serve,
};
