/* A request to generate, in the one form that every protocol is read into.
 *
 * The first refusal sticks, so readers check for none. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/session/sampling.h"

#include <jansson.h>

enum {
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_FAILED = 500,
    HTTP_UNAVAILABLE = 503,
};

struct refusal {
    unsigned status;  /* of HTTP; zero if there is none */
    const char *code; /* as OpenAI names it, or NULL */
    bool is_passing;  /* the same request may well work later */
    char field[64];   /* or empty */
    char message[1100];
};

__attribute__((format(printf, 4, 5))) void refuse(struct refusal *refusal, unsigned status,
                                                  const char *field, const char *format, ...);
void refuse_for_memory(struct refusal *refusal);

/* What the server is, and does unless a request says otherwise. */
struct offer {
    const ds4p_model *model;
    const char *model_id;
    int64_t started; /* Unix time */
    uint32_t context;
    struct sampling_settings sampling;
    ds4p_switch think, keep_reasoning;
    uint32_t thinking_budget;       /* or zero */
    const char *template_arguments; /* JSON text: the default chat_template_kwargs; or NULL */
    int64_t limit;                  /* negative for none */
    bool has_alias;                 /* answers carry `model_id`, whatever name was asked for */
    bool hides_page;
    bool fresh; /* reuse no prompt */
    struct memory *memory;
};

enum { MOST_ALTERNATIVES = 100 };

/* What a request asks to be told of each token. */
struct scoring {
    bool is_wanted;
    uint32_t alternatives; /* the likeliest so many tokens, beside the one that was chosen */
};

struct request {
    const struct offer *offer;
    json_t *body;
    struct refusal refusal;
    size_t repeated_bytes; /* of text that was copied from one part of the body to another */
    const char *model;     /* the name that the answer carries */

    /* Either a chat: */
    json_t *messages; /* see conversation.h */
    json_t *tools;    /* see tools.h */
    json_t *schema;   /* as a string, or NULL */
    ds4p_chat chat;   /* but for those three */
    ds4p_effort
        late_effort; /* the reply's, if it has changed since the prompt's start stated one */
    /* or a text to continue, or a list of them: */
    const json_t *prompt;

    ds4p_sampler_options sampling;
    json_t *stops;             /* a list of strings */
    const json_t *stop_tokens; /* a list of ids, or NULL */
    int64_t limit;             /* negative for none */
    uint32_t samples;          /* of each prompt */
    struct scoring scoring;
    bool streams, fresh, ignore_eos, echoes, keeps_stop, hides_reasoning, shows_progress;
    bool is_private;     /* nothing of it is to be written to disk */
    bool calls_function; /* OpenAI's older form of one call */
};

/* The most text that a request may have, and the most bytes with pictures and files. */
uint64_t offer_text_limit(const struct offer *offer);
uint64_t offer_body_limit(const struct offer *offer);
void refuse_for_size(struct refusal *refusal, const struct offer *offer);

/* `text` is altered. */
void request_open(struct request *request, const struct offer *offer, char *text, size_t length);
void request_close(struct request *request);

#define reject(request, field, ...)                                                                \
    refuse(&(request)->refusal, HTTP_BAD_REQUEST, field, __VA_ARGS__)

/* Counts text that is repeated, since a small body could otherwise make a huge prompt. False once
 * the request is refused. */
bool request_may_repeat(struct request *request, size_t bytes);

/* Reads JSON that has what jansson refuses, such as huge integers. `text` is altered. */
json_t *parse_leniently(char *text, size_t length, json_error_t *error);
