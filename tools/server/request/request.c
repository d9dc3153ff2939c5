#include "tools/server/request/request.h"

#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_TEXT_BYTES = 4 << 20,
    TEXT_BYTES_PER_TOKEN = 32,
    ATTACHMENT_BYTES = 124 << 20, /* agents send every picture of a conversation again */
    LEAST_ATTACHMENT = 1024,
};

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

uint64_t offer_text_limit(const struct offer *offer) {
    uint64_t limit = (uint64_t)offer->context * TEXT_BYTES_PER_TOKEN;
    return limit < LEAST_TEXT_BYTES ? LEAST_TEXT_BYTES : limit;
}

uint64_t offer_body_limit(const struct offer *offer) {
    return offer_text_limit(offer) + ATTACHMENT_BYTES;
}

void refuse_for_size(struct refusal *refusal, const struct offer *offer) {
    refuse(refusal, HTTP_TOO_LARGE, NULL,
           "the body is larger than %s, which is more than the context can hold, or than %s with "
           "its pictures and files. Shorten it.",
           format_size(offer_text_limit(offer)).text, format_size(offer_body_limit(offer)).text);
}

/* All but the long runs of base64. Parsed, these bytes can take a hundred times their size. */
static size_t bytes_beside_attachments(const char *text, size_t length) {
    size_t attached = 0;
    for (size_t start = 0, end; start < length; start = end + 1) {
        for (end = start; end < length && (isalnum((unsigned char)text[end]) || text[end] == '+' ||
                                           text[end] == '/' || text[end] == '\\');)
            end++;
        if (end - start >= LEAST_ATTACHMENT) attached += end - start;
    }
    return length - attached;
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

json_t *parse_leniently(char *text, size_t length, json_error_t *error) {
    mend_escapes(text, length);
    mend_integers(text, length);
    return json_loadb(text, length, 0, error);
}

static void parse_body(struct request *request, char *text, size_t length) {
    uint64_t limit = offer_text_limit(request->offer);
    json_error_t error = {.text = "it is empty"};
    if (length > 0 && (length <= limit || bytes_beside_attachments(text, length) <= limit))
        request->body = parse_leniently(text, length, &error);
    if (!request->body && length > limit)
        refuse_for_size(&request->refusal, request->offer);
    else if (!request->body)
        reject(request, NULL, "the body is not valid JSON: %s, at byte %d.", error.text,
               error.position);
    else if (!json_is_object(request->body))
        reject(request, NULL, "the body must be a JSON object.");
}

void request_open(struct request *request, const struct offer *offer, char *text, size_t length) {
    *request = (struct request){.offer = offer,
                                .messages = json_array(),
                                .tools = json_object(),
                                .stops = json_array(),
                                .chat = {.size = sizeof request->chat,
                                         .think = offer->think,
                                         .thinking_budget = offer->thinking_budget,
                                         .keep_reasoning = offer->keep_reasoning,
                                         .streams_calls = true},
                                .sampling = sampling_choose(&offer->sampling, offer->model),
                                .limit = offer->limit,
                                .samples = 1};
    if (!request->messages || !request->tools || !request->stops)
        refuse_for_memory(&request->refusal);
    struct utf8_text decoded;
    ds4p_error error;
    if (text_decode("the body", text, length, &decoded, &error) == DS4P_OK)
        parse_body(request, decoded.bytes, decoded.length);
    else
        reject(request, NULL, "%s Send UTF-8.", error.message);
    free(decoded.converted);
    /* Claude Code drops the thinking of replies that carry another name than it asked for. */
    const char *asked = json_string_value(json_object_get(request->body, "model"));
    request->model = asked && *asked && !offer->has_alias ? asked : offer->model_id;
}

void request_close(struct request *request) {
    json_decref(request->body);
    json_decref(request->messages);
    json_decref(request->tools);
    json_decref(request->stops);
    json_decref(request->schema);
    free((void *)request->sampling.biases);
}

bool request_may_repeat(struct request *request, size_t bytes) {
    request->repeated_bytes += bytes;
    if (request->repeated_bytes > offer_text_limit(request->offer))
        refuse_for_size(&request->refusal, request->offer);
    return !request->refusal.status;
}
