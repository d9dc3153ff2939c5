/* A request and its answer, in the words of one protocol. */
#pragma once

#include "tools/server/jobs/job.h"

#define KEEP_ALIVE_COMMENT ": keep-alive\n\n"

struct exchange;

struct protocol {
    void (*read)(struct request *request);
    json_t *(*error)(const struct refusal *refusal);
    /* The whole answer, once the job has finished. */
    json_t *(*answer)(const struct exchange *exchange);
    /* The same as events. `begin`, `open` and `close` may be NULL; `extend` takes `text`. */
    void (*begin)(struct exchange *exchange);
    void (*open)(struct exchange *exchange, const struct block *block);
    void (*extend)(struct exchange *exchange, const struct block *block, json_t *text);
    void (*close)(struct exchange *exchange, const struct block *block);
    void (*end)(struct exchange *exchange);
    void (*fail)(struct exchange *exchange);
    const char *keep_alive;
    /* The answer to a request for the count of tokens only; or NULL. */
    json_t *(*count)(size_t tokens);
};

extern const struct protocol chat_protocol, completions_protocol, responses_protocol,
    messages_protocol;

struct exchange {
    const struct protocol *protocol;
    struct request request;
    struct job job;
    char id[25]; /* random */
    int64_t created;

    struct buffer events; /* not yet sent */
    size_t event_count;
    const struct block *block; /* the one being streamed */
    size_t block_index, block_sent;
    bool has_ended;
};

/* Reads the body and prepares the job, or leaves a refusal in the request. `body` is altered. */
struct exchange *exchange_open(const struct protocol *protocol, const struct offer *offer,
                               const char *route, struct buffer *body);
void exchange_close(struct exchange *exchange);

/* With the job's lock held: adds the events for what is new in it. */
void exchange_catch_up(struct exchange *exchange);

/* Takes the reference to `data`. `name` may be NULL. */
void exchange_send(struct exchange *exchange, const char *name, json_t *data);

/* An id for the answer, or for its block `index`. */
struct label exchange_id(const struct exchange *exchange, const char *prefix);
struct label exchange_block_id(const struct exchange *exchange, const char *prefix, size_t index);

json_t *block_text(const struct block *block);
/* Any bytes, as a string that JSON can hold. */
json_t *lenient_string(const char *text);

/* What OpenAI's three protocols share. */
json_t *openai_error(const struct refusal *refusal);
/* In llama.cpp's terms, which its clients show. */
json_t *exchange_timings(const struct exchange *exchange);
