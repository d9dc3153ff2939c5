#include "tools/server/request/request.h"

#include "base/buffer.h"
#include "base/text.h"
#include "tools/server/request/fields.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Results are put in order for replies with this many calls at most. */
enum { MOST_CALLS = 128 };

void refuse(struct refusal *refusal, unsigned status, const char *field, const char *format, ...) {
    if (refusal->status) return;
    refusal->status = status;
    snprintf(refusal->field, sizeof refusal->field, "%s", field ? field : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(refusal->message, sizeof refusal->message, format, arguments);
    va_end(arguments);
}

void refuse_for_memory(struct refusal *refusal) {
    refuse(refusal, HTTP_FAILED, NULL, "the server is out of memory. Lower its --ram.");
}

/* The value of the \u escape at `at`, or -1. */
static long escaped_unit(const char *at, const char *end) {
    char digits[5] = "";
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* A tool's output may hold a NUL, and clients cut strings between surrogates. Refusing either would
 * end the conversation for good, so each becomes U+FFFD. */
static void mend_escapes(char *text, size_t length) {
    const char *end = text + length;
    for (char *at = text; at < end && (at = memchr(at, '\\', end - at));
         at += at + 1 < end ? 2 : 1) {
        long unit = escaped_unit(at, end);
        if (unit >> 10 == 0xd800 >> 10 && escaped_unit(at + 6, end) >> 10 == 0xdc00 >> 10)
            at += 6;
        else if (unit == 0 || (unit >= 0xd800 && unit <= 0xdfff))
            memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
    }
}

static bool overflows(const char *digits, size_t count, bool negative) {
    const char *most = negative ? "9223372036854775808" : "9223372036854775807";
    return count > strlen(most) || (count == strlen(most) && memcmp(digits, most, count) > 0);
}

/* A tool's schema may bound a field by 2^64 - 1, and jansson refuses such integers. Each becomes a
 * real: its last two digits, which a double would lose anyway, give way to an exponent. */
static void mend_integers(char *text, size_t length) {
    bool quoted = false;
    for (size_t at = 0; at < length; at++) {
        if (text[at] == '"') quoted = !quoted;
        if (quoted && text[at] == '\\') at++;
        if (quoted || !isdigit((unsigned char)text[at])) continue;
        size_t first = at;
        bool whole = true;
        for (; at < length && text[at] && strchr("0123456789+-.eE", text[at]); at++)
            whole = whole && isdigit((unsigned char)text[at]);
        if (whole && overflows(text + first, at - first, first > 0 && text[first - 1] == '-'))
            memcpy(text + at - 2, (char[]){'e', '2'}, 2);
        at--;
    }
}

static void parse_body(struct request *request, char *text, size_t length) {
    json_error_t error = {.text = "it is empty"};
    if (length > 0) {
        mend_escapes(text, length);
        mend_integers(text, length);
        request->body = json_loadb(text, length, 0, &error);
    }
    if (!request->body)
        reject(request, NULL, "the body is not valid JSON: %s, at byte %d.", error.text,
               error.position);
    else if (!json_is_object(request->body))
        reject(request, NULL, "the body must be a JSON object.");
}

void request_open(struct request *request, const struct offer *offer, char *text, size_t length) {
    *request = (struct request){.offer = offer,
                                .messages = json_array(),
                                .tools = json_array(),
                                .stops = json_array(),
                                .chat = {.size = sizeof request->chat, .think = offer->think},
                                .sampling = sampling_choose(&offer->sampling, offer->model),
                                .limit = offer->limit};
    if (!request->messages || !request->tools || !request->stops)
        refuse_for_memory(&request->refusal);
    struct utf8_text decoded;
    ds4p_error error;
    if (text_decode("the body", text, length, &decoded, &error) == DS4P_OK)
        parse_body(request, decoded.bytes, decoded.length);
    else
        reject(request, NULL, "%s Send UTF-8.", error.message);
    free(decoded.converted);
}

void request_close(struct request *request) {
    json_decref(request->body);
    json_decref(request->messages);
    json_decref(request->tools);
    json_decref(request->stops);
    json_decref(request->schema);
    free((void *)request->sampling.biases);
}

static json_t *append(struct request *request, json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) return item;
    refuse_for_memory(&request->refusal);
    return NULL;
}

static json_t *last_if(const struct request *request, ds4p_role role) {
    json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    return last && json_integer_value(json_object_get(last, "role")) == role ? last : NULL;
}

void request_extend(struct request *request, json_t *message, const char *key, json_t *text) {
    if (!text) return;
    if (!json_object_get(message, key)) json_object_set_new(message, key, json_array());
    append(request, json_object_get(message, key), text);
}

static void join_pieces(struct request *request, json_t *message, const char *key) {
    const json_t *pieces = json_object_get(message, key);
    if (!json_is_array(pieces)) return;
    struct buffer joined = {0};
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const char *piece = json_string_value(json_array_get(pieces, i));
        if (joined.length > 0 && *piece) buffer_add_text(&joined, "\n\n");
        buffer_add_text(&joined, piece);
    }
    if (joined.is_out_of_memory ||
        json_object_set_new(message, key, json_string_nocheck(buffer_text(&joined))) != 0)
        refuse_for_memory(&request->refusal);
    buffer_free(&joined);
}

void request_join_texts(struct request *request) {
    for (size_t i = 0; i < json_array_size(request->messages); i++) {
        join_pieces(request, json_array_get(request->messages, i), "content");
        join_pieces(request, json_array_get(request->messages, i), "reasoning");
    }
}

json_t *request_add_message(struct request *request, ds4p_role role, json_t *content) {
    /* Most formats have room for one system message, at the start. */
    json_t *message = role == DS4P_ROLE_SYSTEM && json_array_size(request->messages) == 1
                          ? last_if(request, role)
                          : NULL;
    if (!message) message = append(request, request->messages, json_pack("{si}", "role", role));
    request_extend(request, message, "content", content);
    return message;
}

json_t *request_last_reply(struct request *request) {
    json_t *last = last_if(request, DS4P_ROLE_ASSISTANT);
    return last ? last : request_add_message(request, DS4P_ROLE_ASSISTANT, NULL);
}

void request_add_call(struct request *request, json_t *message, const char *id, const char *name,
                      const char *arguments) {
    if (!json_object_get(message, "calls")) json_object_set_new(message, "calls", json_array());
    append(request, json_object_get(message, "calls"),
           json_pack("{ss* ss* ss*}", "id", id, "name", name, "arguments", arguments));
}

static size_t call_index(const json_t *calls, const json_t *result) {
    size_t index = 0;
    while (index < json_array_size(calls) &&
           !json_equal(json_object_get(json_array_get(calls, index), "id"),
                       json_object_get(result, "call_id")))
        index++;
    return index;
}

/* Prompts have no ids, so a result must take the place of its call. */
void request_add_result(struct request *request, const char *call_id, json_t *content) {
    json_t *messages = request->messages;
    json_t *result =
        json_pack("{si so* ss*}", "role", DS4P_ROLE_TOOL, "content", content, "call_id", call_id);
    size_t place = json_array_size(messages), first = place;
    while (first > 0 && place - first <= MOST_CALLS &&
           json_integer_value(json_object_get(json_array_get(messages, first - 1), "role")) ==
               DS4P_ROLE_TOOL)
        first--;
    const json_t *calls = json_object_get(json_array_get(messages, first - 1), "calls");
    size_t index = json_array_size(calls) <= MOST_CALLS ? call_index(calls, result) : SIZE_MAX;
    while (place > first && index != SIZE_MAX &&
           call_index(calls, json_array_get(messages, place - 1)) > index)
        place--;
    if (json_array_insert_new(messages, place, result) != 0) refuse_for_memory(&request->refusal);
}

void request_add_tool(struct request *request, const json_t *tool, const char *schema_key) {
    const char *name = field_required_text(request, tool, "name");
    const char *description = field_text(request, tool, "description");
    json_t *parameters = json_text_of(request, field_object(request, tool, schema_key));
    append(request, request->tools,
           json_pack("{ss* ss* so* sb}", "name", name, "description", description, "parameters",
                     parameters, "strict", field_flag(request, tool, "strict", false)));
}
