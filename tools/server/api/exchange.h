/* A request and its answer, in the words of one protocol. */
#pragma once

#include "tools/server/jobs/job.h"
#include "tools/server/jobs/strings.h"

struct exchange;

struct protocol {
    void (*read)(struct request *request);
    json_t *(*error)(const struct refusal *refusal);
    /* The whole answer, once the job has finished. */
    json_t *(*answer)(const struct exchange *exchange);
    /* The same as events, for one choice after another. Only `extend`, which takes `text`, and
     * `fail` must be set. */
    void (*begin)(struct exchange *exchange);
    void (*open)(struct exchange *exchange, const struct block *block);
    void (*extend)(struct exchange *exchange, const struct block *block, json_t *text);
    void (*close)(struct exchange *exchange, const struct block *block);
    void (*end_choice)(struct exchange *exchange);
    void (*end)(struct exchange *exchange);
    void (*fail)(struct exchange *exchange);
    /* Sends an event that adds nothing. Clients' idle timers ignore comments and pings. */
    void (*keep_alive)(struct exchange *exchange);
};

extern const struct protocol chat_protocol, completions_protocol, responses_protocol,
    messages_protocol, llama_protocol;

/* How far a choice has been sent. */
struct cursor {
    size_t choice;
    const struct block *block;
    size_t block_index, call_index, block_bytes;
    size_t tokens, scores, characters;
};

struct exchange {
    const struct protocol *protocol;
    struct request request;
    struct job job;
    char id[25]; /* random */
    int64_t created;
    double opened_at;

    struct buffer events; /* not yet sent */
    size_t event_count;
    struct cursor sent;
    bool has_ended;
};

/* Reads the body as JSON, or leaves a refusal in the request. `body` is altered. */
struct exchange *exchange_open(const struct offer *offer, struct buffer *body);
/* Reads the request and prepares the job, or leaves a refusal. */
void exchange_prepare(struct exchange *exchange, const struct protocol *protocol,
                      const char *route);
void exchange_close(struct exchange *exchange);

/* With the job's lock held: adds the events for what is new in it. */
void exchange_catch_up(struct exchange *exchange);

/* Takes the reference to `data`. `name` may be NULL. */
void exchange_send(struct exchange *exchange, const char *name, json_t *data);

static inline const struct choice *exchange_choice(const struct exchange *exchange) {
    return &exchange->job.choices[exchange->sent.choice];
}

/* An id for the answer, or for its block `index`. */
struct label exchange_id(const struct exchange *exchange, const char *prefix);
struct label exchange_block_id(const struct exchange *exchange, const char *prefix, size_t index);

/* Each of these gives a new reference. */
json_t *block_text(const struct block *block);
/* A call's arguments as an object, which is empty if the call was cut short. */
json_t *block_arguments(const struct block *block);
/* NULL if the choice has none of that kind. */
json_t *joined_text(const struct choice *choice, ds4p_reply_part_kind kind);

/* What OpenAI's protocols and llama.cpp's share. */
json_t *openai_error(const struct refusal *refusal);
void openai_fail(struct exchange *exchange);
/* These two are in llama.cpp's terms, which its clients show. Progress is NULL unless it was asked
 * for and the prompt is being read. */
json_t *timings_of(const struct generation *generation);
json_t *exchange_progress(const struct exchange *exchange);
