#include "tools/server/request/conversation.h"

#include "base/buffer.h"
#include "tools/server/request/fields.h"

/* Results are put in order for replies with this many calls at most. */
enum { MOST_CALLS = 128 };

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
                      json_t *arguments) {
    json_t *text = json_is_string(arguments) ? json_incref(arguments)
                                             : json_compact_text_of(request, arguments);
    if (!json_object_get(message, "calls")) json_object_set_new(message, "calls", json_array());
    append(request, json_object_get(message, "calls"),
           json_pack("{ss* ss so*}", "id", id, "name", name && *name ? name : "unnamed",
                     "arguments", text));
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

void request_add_custom_call(struct request *request, json_t *message, const char *id,
                             const char *name, const char *input) {
    json_t *arguments = json_pack("{ss}", "input", input ? input : "");
    request_add_call(request, message, id, name, arguments);
    json_decref(arguments);
}
