#include "runtime/text/chat/conversation.h"

#include "base/error.h"
#include "runtime/text/chat/chat_format.h"
#include "runtime/text/chat/scanner.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Item `index` of a caller's array, whose stride is its first item's size. */
#define import_item(ours, array, index, error)                                                     \
    struct_import(ours, sizeof *(ours), (const char *)(array) + (index) * (array)->size, error)

bool follows_last(const struct conversation *conversation, size_t index, unsigned roles) {
    size_t after = 0;
    for (unsigned role = 0; role <= DS4P_ROLE_TOOL; role++)
        if (roles >> role & 1 && conversation->after_last[role] > after)
            after = conversation->after_last[role];
    return after > 0 && after <= index;
}

static ds4p_status check_format(const ds4p_tokenizer *tokenizer, ds4p_error *error) {
    if (!tokenizer->encoder) return fail_no_vocabulary(error);
    if (tokenizer->chat_format) return DS4P_OK;
    return fail(
        error, DS4P_UNSUPPORTED,
        "%s. Choose a format with --chat-template, or write the whole prompt yourself, with --raw.",
        tokenizer->chat_template ? "the model's chat template is none of those in docs/models.md"
                                 : "the model has no chat template");
}

static ds4p_status choose_thinking(const struct chat_format *format,
                                   struct conversation *conversation, ds4p_error *error) {
    ds4p_switch think = conversation->chat.think;
    if ((unsigned)think > DS4P_SWITCH_OFF)
        return fail(error, DS4P_INVALID, "`think` is %d. Set it to a ds4p_switch.", (int)think);
    if ((unsigned)conversation->chat.keep_reasoning > DS4P_SWITCH_OFF)
        return fail(error, DS4P_INVALID, "`keep_reasoning` is not a ds4p_switch.");
    if ((unsigned)conversation->chat.effort > DS4P_EFFORT_MAX)
        return fail(error, DS4P_INVALID, "`effort` is not a ds4p_effort.");
    if (conversation->chat.effort_number > (format->numbers_effort ? 100 : 0))
        return fail(error, DS4P_INVALID,
                    "`effort_number` must be at most 100, and 0 without DS4P_CAN_NUMBER_EFFORT.");
    if (think == DS4P_SWITCH_ON && format->thinking == THINKS_NEVER)
        return fail(error, DS4P_INVALID,
                    "this model's chat format, %s, has no thinking mode. Leave out --think.",
                    format->name);
    if (think == DS4P_SWITCH_OFF && format->thinking == THINKS_ALWAYS)
        return fail(error, DS4P_INVALID,
                    "this model always thinks. Leave out --think, or use its Instruct variant.");
    conversation->thinks = conversation->in_thinking_mode =
        think != DS4P_SWITCH_OFF && format->thinking != THINKS_NEVER;
    return DS4P_OK;
}

/* NULL if it is no JSON object. */
static json_t *parse_object(const char *text) {
    json_error_t why;
    json_t *object = json_loads(text, JSON_ALLOW_NUL, &why);
    if (!object && json_error_code(&why) == json_error_numeric_overflow)
        object = json_loads(text, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (json_is_object(object)) return object;
    json_decref(object);
    return NULL;
}

/* A model may once have written arguments that are no JSON object. They are kept, as text. */
static json_t *import_arguments(const char *text) {
    struct span span = span_trimmed(text, (struct span){0, text ? strlen(text) : 0});
    if (span.start == span.end) return json_string("{}");
    json_t *object = parse_object(text);
    bool is_object = object;
    json_decref(object);
    if (is_object) return json_stringn_nocheck(text + span.start, span.end - span.start);
    struct prompt wrapped = {0};
    prompt_text(&wrapped, "{\"arguments\": \"");
    for (const char *at = text; *at;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)at, -1, &character);
        if (length > 0) prompt_escaped(&wrapped, at, at + length);
        at += length > 0 ? length : 1;
        if (length <= 0) prompt_text(&wrapped, "\xef\xbf\xbd");
    }
    prompt_text(&wrapped, "\"}");
    json_t *arguments = wrapped.is_out_of_memory ? NULL : json_string_nocheck(wrapped.text.items);
    prompt_free(&wrapped);
    return arguments;
}

static ds4p_status import_calls(const ds4p_message *given, json_t **calls, ds4p_error *error) {
    if (given->call_count == 0 || !given->calls) return DS4P_OK;
    *calls = json_array();
    for (size_t i = 0; i < given->call_count; i++) {
        ds4p_tool_call call;
        TRY(import_item(&call, given->calls, i, error));
        json_t *imported =
            json_pack("{so so}", "name", json_string_nocheck(call.name ? call.name : ""),
                      "arguments", import_arguments(call.arguments));
        if (json_array_append_new(*calls, imported) != 0) return fail_out_of_memory(error);
    }
    return DS4P_OK;
}

static ds4p_status import_messages(struct conversation *conversation, ds4p_error *error) {
    const ds4p_chat *chat = &conversation->chat;
    if (chat->message_count == 0 || !chat->messages)
        return fail(error, DS4P_INVALID, "the chat has no messages. Give it at least one.");
    conversation->messages = calloc(chat->message_count, sizeof *conversation->messages);
    if (!conversation->messages) return fail_out_of_memory(error);
    for (size_t i = 0; i < chat->message_count; i++) {
        ds4p_message given;
        TRY(import_item(&given, chat->messages, i, error));
        if ((unsigned)given.role > DS4P_ROLE_TOOL)
            return fail(error, DS4P_INVALID, "message %zu has the role %d. Set it to a ds4p_role.",
                        i + 1, (int)given.role);
        struct message *message = &conversation->messages[conversation->count++];
        *message = (struct message){.role = given.role,
                                    .content = given.content ? given.content : "",
                                    .reasoning = given.reasoning};
        if (given.role == DS4P_ROLE_ASSISTANT) TRY(import_calls(&given, &message->calls, error));
    }
    return DS4P_OK;
}

static ds4p_status parse_schema(const char *text, const char *owner, json_t **schema,
                                ds4p_error *error) {
    if (!text || (*schema = parse_object(text))) return DS4P_OK;
    return fail(error, DS4P_INVALID, "the schema of %s must be a JSON object.",
                gguf_printable(owner).text);
}

static bool append(json_t **list, json_t *item) {
    if (!*list) *list = json_array();
    return json_array_append(*list, item) == 0;
}

/* Of tools that share a name, the first stands. A schema that is no object matters only to a strict
 * tool. */
static ds4p_status import_tool(struct conversation *conversation, const ds4p_tool *tool,
                               ds4p_error *error) {
    if (!tool->name || !*tool->name || json_object_get(conversation->tools_by_name, tool->name))
        return DS4P_OK;
    json_t *parameters = NULL;
    if (tool->strict)
        TRY(parse_schema(tool->parameters, tool->name, &parameters, error));
    else if (tool->parameters)
        parameters = parse_object(tool->parameters);
    json_t *description = tool->description ? json_string_nocheck(tool->description) : NULL;
    json_t *parsed = json_pack("{so so* so*}", "name", json_string_nocheck(tool->name),
                               "description", description, "parameters", parameters);
    bool is_stored =
        json_object_set_new_nocheck(conversation->tools_by_name, tool->name, parsed) == 0 &&
        append(&conversation->tools, parsed) &&
        append(&conversation->strict, json_boolean(tool->strict)) &&
        (tool->unlisted || append(&conversation->listed, parsed));
    return is_stored ? DS4P_OK : fail_out_of_memory(error);
}

static ds4p_status import_tools(struct conversation *conversation, ds4p_error *error) {
    const ds4p_chat *chat = &conversation->chat;
    if (chat->tool_count == 0 || !chat->tools) return DS4P_OK;
    if (chat->tool_count > MOST_TOOLS)
        return fail(error, DS4P_INVALID, "there are %zu tools, and the limit is %d.",
                    chat->tool_count, MOST_TOOLS);
    conversation->tools_by_name = json_object();
    for (size_t i = 0; i < chat->tool_count; i++) {
        ds4p_tool tool;
        TRY(import_item(&tool, chat->tools, i, error));
        TRY(import_tool(conversation, &tool, error));
    }
    return DS4P_OK;
}

static ds4p_status check_tool_choice(const struct chat_format *format,
                                     const struct conversation *conversation, ds4p_error *error) {
    const ds4p_chat *chat = &conversation->chat;
    if ((unsigned)chat->tool_choice > DS4P_TOOL_CHOICE_REQUIRED)
        return fail(error, DS4P_INVALID, "`tool_choice` is not a ds4p_tool_choice.");
    if (chat->tool_choice == DS4P_TOOL_CHOICE_REQUIRED && !format->calls)
        return fail(error, DS4P_UNSUPPORTED,
                    "`tool_choice` requires a call, but this model's chat format, %s, has no "
                    "`tools`. Leave it out, or use another model.",
                    format->name);
    if (chat->tool_choice == DS4P_TOOL_CHOICE_REQUIRED && !conversation->tools)
        return fail(error, DS4P_INVALID, "`tool_choice` requires a call, but there are no tools.");
    if (format->calls && chat->tool_name && chat->tool_choice != DS4P_TOOL_CHOICE_NONE &&
        !json_object_get(conversation->tools_by_name, chat->tool_name))
        return fail(error, DS4P_INVALID, "`tool_choice` names %s, which is not among the tools.",
                    gguf_printable(chat->tool_name).text);
    return DS4P_OK;
}

/* A client may send the start of a reply whole, with its reasoning in tags. Leaves `content` NULL
 * if they are not closed. */
static bool split_reasoning(struct message *reply) {
    if (!(reply->own_text = strdup(reply->content + strlen(THINK_OPEN)))) return false;
    char *close = strstr(reply->own_text, THINK_CLOSE);
    if (close) *close = '\0';
    reply->reasoning = reply->own_text + strspn(reply->own_text, "\n");
    reply->content = close ? close + strlen(THINK_CLOSE) : NULL;
    if (close) reply->content += strspn(reply->content, "\n");
    return true;
}

/* The last message becomes the start of the reply. */
static ds4p_status take_reply_start(const struct chat_format *format,
                                    struct conversation *conversation, ds4p_error *error) {
    struct message *last = &conversation->messages[--conversation->count];
    if (last->role != DS4P_ROLE_ASSISTANT || last->calls)
        return fail(error, DS4P_INVALID,
                    "only an assistant's message without calls can be continued.");
    if (!*last->content)
        last->content = NULL;
    else if (conversation->thinks && !last->reasoning &&
             strncmp(last->content, THINK_OPEN, strlen(THINK_OPEN)) == 0 && !split_reasoning(last))
        return fail_out_of_memory(error);
    if (last->content && *last->content &&
        (conversation->schema || conversation->chat.tool_choice == DS4P_TOOL_CHOICE_REQUIRED))
        return fail(error, DS4P_INVALID,
                    "a reply's text cannot be continued under a schema or a required call. End "
                    "the messages with the user's.");
    conversation->reply_start = last->content;
    if (conversation->thinks && last->reasoning && *last->reasoning)
        conversation->reply_reasoning = last->reasoning;
    if (last->content && conversation->thinks) conversation->thinks = format->reply->has_channels;
    return DS4P_OK;
}

/* For a format without tools. */
static bool put_tools_in_words(struct message *message) {
    struct prompt words = {0};
    if (message->role == DS4P_ROLE_TOOL) prompt_text(&words, "Result of the tool:\n");
    prompt_text(&words, message->content);
    for (size_t i = 0; i < json_array_size(message->calls); i++) {
        const json_t *call = json_array_get(message->calls, i);
        prompt_text(&words, words.text.count ? "\n\nCalled the tool " : "Called the tool ");
        prompt_text(&words, member_text(call, "name"));
        prompt_text(&words, " with ");
        write_arguments(&words, call, true);
    }
    json_decref(message->calls);
    *message = (struct message){.role = message->calls ? DS4P_ROLE_ASSISTANT : DS4P_ROLE_USER,
                                .content = words.text.items,
                                .own_text = words.text.items};
    return !words.is_out_of_memory;
}

static ds4p_status survey_messages(const struct chat_format *format,
                                   struct conversation *conversation, ds4p_error *error) {
    for (size_t i = 0; i < conversation->count; i++) {
        struct message *message = &conversation->messages[i];
        if (!format->calls && (message->calls || message->role == DS4P_ROLE_TOOL) &&
            !put_tools_in_words(message))
            return fail_out_of_memory(error);
        conversation->after_last[message->role] = i + 1;
        conversation->leading += conversation->leading == i && message->role == DS4P_ROLE_SYSTEM;
    }
    return DS4P_OK;
}

ds4p_status conversation_import(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct conversation *conversation, ds4p_error *error) {
    const struct chat_format *format = tokenizer->chat_format;
    *conversation = (struct conversation){0};
    TRY(struct_import(&conversation->chat, sizeof conversation->chat, chat, error));
    TRY(check_format(tokenizer, error));
    TRY(choose_thinking(format, conversation, error));
    TRY(import_messages(conversation, error));
    if (format->calls) TRY(import_tools(conversation, error));
    TRY(check_tool_choice(format, conversation, error));
    TRY(parse_schema(conversation->chat.schema, "the reply", &conversation->schema, error));
    if (conversation->chat.continues) TRY(take_reply_start(format, conversation, error));
    return survey_messages(format, conversation, error);
}

void conversation_free(struct conversation *conversation) {
    for (size_t i = 0; conversation->messages && i < conversation->chat.message_count; i++) {
        json_decref(conversation->messages[i].calls);
        free(conversation->messages[i].own_text);
    }
    free(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->strict);
    json_decref(conversation->listed);
    json_decref(conversation->tools_by_name);
    json_decref(conversation->schema);
}
