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

struct request {
    const struct offer *offer;
    json_t *body;
    struct refusal refusal;

    /* Either a chat: */
    json_t *messages; /* [{"role", "content", "reasoning", "calls", "call_id"}] */
    json_t *tools;    /* [{"name", "description", "parameters", "strict"}] */
    json_t *schema;   /* as a string, or NULL */
    ds4p_chat chat;   /* but for those three */
    /* or a string or a list of ids: */
    const json_t *prompt;

    ds4p_sampler_options sampling;
    json_t *stops; /* a list of strings */
    int64_t limit; /* negative for none */
    bool streams, fresh, ignore_eos;
};

/* `text` is altered. */
void request_open(struct request *request, const struct offer *offer, char *text, size_t length);
void request_close(struct request *request);

#define reject(request, field, ...)                                                                \
    refuse(&(request)->refusal, HTTP_BAD_REQUEST, field, __VA_ARGS__)

/* Each takes the reference to `content`, a string or NULL. A message lives as long as the request.
 */
json_t *request_add_message(struct request *request, ds4p_role role, json_t *content);
void request_add_result(struct request *request, const char *call_id, json_t *content);
/* The assistant's message that ends the conversation, which is added if there is none. */
json_t *request_last_reply(struct request *request);
/* Adds a piece to a message's "content" or "reasoning". */
void request_extend(struct request *request, json_t *message, const char *key, json_t *text);
/* Makes each of those one string, once all is read: joining piece by piece takes quadratic time. */
void request_join_texts(struct request *request);
void request_add_call(struct request *request, json_t *message, const char *id, const char *name,
                      const char *arguments);
/* From an object with "name", "description", "strict" and a schema under `schema_key`. */
void request_add_tool(struct request *request, const json_t *tool, const char *schema_key);
