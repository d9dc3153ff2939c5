/* Reads a request of OpenAI's /v1/responses. */
#include "tools/server/api/readers.h"
#include "tools/server/request/content.h"
#include "tools/server/request/conversation.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"
#include "tools/server/request/memory.h"
#include "tools/server/request/settings.h"
#include "tools/server/request/thinking.h"
#include "tools/server/request/tools.h"

#include <string.h>

/* ---- Stored items ---- */

/* Makes the body's `input` a list, with the earlier response's conversation at its start. */
static void complete_input(struct request *request) {
    const char *previous = field_text(request, request->body, "previous_response_id");
    if (previous && !*previous) previous = NULL;
    json_t *items = previous ? memory_recall(request->offer->memory, previous) : json_array();
    if (previous && !items && !request->refusal.status) {
        reject(
            request, "previous_response_id",
            "`previous_response_id` is not one of the latest %d responses that were stored. Send "
            "the whole conversation as `input`.",
            REMEMBERED_RESPONSES);
        request->refusal.code = "previous_response_not_found";
    }
    json_t *input = field(request->body, "input");
    json_t *added = json_is_string(input)
                        ? json_pack("[{ss sO}]", "role", "user", "content", input)
                        : json_incref(field_list(request, request->body, "input"));
    if (json_array_size(added) == 0 && !previous)
        reject(request, "input", "`input` is missing or empty.");
    if ((added && json_array_extend(items, added) != 0) ||
        json_object_set(request->body, "input", items) != 0)
        refuse_for_memory(&request->refusal);
    json_decref(added);
    json_decref(items);
}

static bool is_reference(const json_t *item) {
    const char *type = text_at(item, "type");
    return text_at(item, "id") && (type ? is_one_of(type, "item_reference") : !field(item, "role"));
}

/* The latest conversation has the earlier items too, so one look-up mostly serves for all. */
static void resolve_references(struct request *request, json_t *items) {
    enum { MOST_LOOK_UPS = 2 * REMEMBERED_RESPONSES };
    json_t *known = json_object();
    for (size_t i = json_array_size(items), look_ups = 0; i-- > 0 && !request->refusal.status;) {
        if (!is_reference(json_array_get(items, i))) continue;
        const char *id = text_at(json_array_get(items, i), "id");
        json_t *stored = !field(known, id) && look_ups++ < MOST_LOOK_UPS
                             ? memory_recall_by_item(request->offer->memory, id)
                             : NULL;
        for (size_t k = 0; k < json_array_size(stored); k++) {
            json_t *item = json_array_get(stored, k);
            if (!is_reference(item)) json_object_set(known, text_at(item, "id"), item);
        }
        json_decref(stored);
        json_t *item = field(known, id);
        if (item && request_may_repeat(request, json_dumpb(item, NULL, 0, JSON_COMPACT)))
            json_array_set(items, i, item);
    }
    json_decref(known);
}

/* ---- Items ---- */

/* Takes the reference to `text`. */
static void add_notice(struct request *request, json_t *text) {
    if (json_string_length(text) > 0)
        request_add_message(request, DS4P_ROLE_SYSTEM, json_incref(text));
    json_decref(text);
}

static void read_message(struct request *request, const json_t *item, bool is_last) {
    ds4p_role role = read_role(request, item, is_last);
    if (role == DS4P_ROLE_TOOL)
        request_add_result(request, text_at(item, "tool_call_id"),
                           read_result(request, item, "content"));
    else if (!read_blocks(request, role, item) && is_last && role == DS4P_ROLE_USER &&
             json_array_size(field(item, "content")) == 0)
        request_add_message(request, role, NULL);
}

static void read_reasoning(struct request *request, const json_t *item) {
    const char *kept = text_at(item, "encrypted_content");
    const char *key = json_array_size(field(item, "content")) > 0 ? "content" : "summary";
    bool is_ours = kept && strncmp(kept, PLAIN_REASONING, strlen(PLAIN_REASONING)) == 0;
    request_extend(request, request_last_reply(request), "reasoning",
                   is_ours ? json_string(kept + strlen(PLAIN_REASONING))
                           : read_content(request, item, key));
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) > strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A built-in tool's call has no name but its type, such as local_shell_call. */
static void read_call(struct request *request, const json_t *item, const char *type) {
    json_t *name = text_at(item, "name")
                       ? tool_full_name(text_at(item, "namespace"), text_at(item, "name"))
                       : json_stringn(type, strlen(type) - strlen("_call"));
    json_t *reply = request_last_reply(request);
    const char *key = field(item, "action")      ? "action"
                      : field(item, "operation") ? "operation"
                                                 : "arguments";
    if (is_one_of(type, "custom_tool_call"))
        request_add_custom_call(request, reply, text_at(item, "call_id"), json_string_value(name),
                                text_at(item, "input"));
    else
        request_add_call(request, reply, text_at(item, "call_id"), json_string_value(name),
                         field(item, key));
    json_decref(name);
}

static void read_found_tools(struct request *request, const json_t *item) {
    json_t *found = tools_add_late(request, field(item, "tools"));
    if (text_at(item, "call_id"))
        request_add_result(request, text_at(item, "call_id"), found);
    else
        add_notice(request, found);
}

static void read_update(struct request *request, const json_t *item) {
    const json_t *tools = field(item, "tools"), *removed = field(tools, "remove");
    add_notice(request, read_late_effort(request, field(item, "reasoning")));
    read_format(request, field(item, "text"), "format");
    add_notice(request,
               tools_add_late(request, field(tools, field(tools, "replace") ? "replace" : "add")));
    for (size_t i = 0; i < json_array_size(removed); i++)
        add_notice(request, tools_withdraw(json_array_get(removed, i)));
}

static bool has_begun(const struct request *request) {
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    return json_array_size(request->messages) > 1 ||
           (last && json_integer_value(field(last, "role")) != DS4P_ROLE_SYSTEM);
}

static void read_item(struct request *request, const json_t *item, bool is_last) {
    const char *type = text_at(item, "type");
    if (is_reference(item))
        warn_once("conversations refer to items that are not among the latest %d responses. They "
                  "are left out.",
                  REMEMBERED_RESPONSES);
    else if (!type || is_one_of(type, "message"))
        read_message(request, item, is_last);
    else if (is_one_of(type, "reasoning"))
        read_reasoning(request, item);
    else if (ends_with(type, "_call") &&
             (text_at(item, "call_id") || is_one_of(type, "function_call|custom_tool_call")))
        read_call(request, item, type);
    else if (ends_with(type, "_call_output"))
        request_add_result(request, text_at(item, field(item, "call_id") ? "call_id" : "id"),
                           read_result(request, item, "output"));
    else if (is_one_of(type, "tool_search_output"))
        read_found_tools(request, item);
    else if (is_one_of(type, "additional_tools") && !has_begun(request))
        tools_add_listed(request, field(item, "tools"));
    else if (is_one_of(type, "additional_tools"))
        add_notice(request, tools_add_late(request, field(item, "tools")));
    else if (is_one_of(type, "configuration_update"))
        read_update(request, item);
    else if (text_at(item, "current_time"))
        add_notice(request, json_sprintf("The time is %s.", text_at(item, "current_time")));
    else if (json_is_array(field(item, "content"))) /* such as another agent's message */
        request_add_message(request, DS4P_ROLE_USER, read_content(request, item, "content"));
    else if (ends_with(type, "_call"))
        request_extend(request, request_last_reply(request), "content", note_left_out(type));
    else
        add_notice(request, note_left_out(type));
}

void read_responses_request(struct request *request) {
    read_chat_fields(
        request,
        "input|instructions|previous_response_id|tools|tool_choice|parallel_tool_calls|text");
    const json_t *body = request->body, *text = field_object(request, body, "text");
    json_t *instructions = read_content(request, body, "instructions");
    if (instructions) request_add_message(request, DS4P_ROLE_SYSTEM, instructions);
    read_format(request, text, "format");
    if (field(text, "verbosity") && !is_one_of(text_at(text, "verbosity"), "medium"))
        warn_once("requests have `verbosity`, which is not supported and is ignored.");
    read_thinking(request);
    read_openai_tools(request);
    complete_input(request);
    json_t *items = field(body, "input");
    resolve_references(request, items);
    for (size_t i = 0; i < json_array_size(items); i++)
        read_item(request, json_array_get(items, i), i + 1 == json_array_size(items));
    read_openai_tool_choice(request);
}
