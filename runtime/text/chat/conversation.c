#include "runtime/text/chat/conversation.h"

#include "base/error.h"
#include "base/units.h"
#include "runtime/text/chat/chat_format.h"

#include <stdlib.h>
#include <string.h>

/* Item `index` of a caller's array, whose stride is its first item's size. */
#define import_item(ours, array, index, error)                                                     \
    struct_import(ours, sizeof *(ours), (const char *)(array) + (index) * (array)->size, error)

bool follows_last(const struct conversation *conversation, size_t index, unsigned roles) {
    for (size_t i = conversation->count; i-- > 0;)
        if (roles >> conversation->messages[i].role & 1) return i < index;
    return false;
}

json_t *find_tool(const json_t *tools, const char *name) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (strcmp(member_text(json_array_get(tools, i), "name"), name) == 0)
            return json_array_get(tools, i);
    return NULL;
}

static ds4p_status check_format(const ds4p_tokenizer *tokenizer, ds4p_error *error) {
    if (!tokenizer->encoder) return fail_no_vocabulary(error);
    if (tokenizer->chat_format) return DS4P_OK;
    return fail(error, DS4P_UNSUPPORTED, "%s. Write the whole prompt yourself, with --raw.",
                tokenizer->has_chat_template
                    ? "the model's chat template is none of those in docs/models.md"
                    : "the model has no chat template");
}

static ds4p_status choose_thinking(const struct chat_format *format,
                                   struct conversation *conversation, ds4p_error *error) {
    ds4p_switch think = conversation->chat.think;
    if ((unsigned)think > DS4P_SWITCH_OFF)
        return fail(error, DS4P_INVALID, "`think` is %d. Set it to a ds4p_switch.", (int)think);
    if ((unsigned)conversation->chat.effort > DS4P_EFFORT_MAX)
        return fail(error, DS4P_INVALID, "`effort` is not a ds4p_effort.");
    if (think == DS4P_SWITCH_ON && format->thinking == THINKS_NEVER)
        return fail(error, DS4P_INVALID,
                    "this model's chat format, %s, has no thinking mode. Leave out --think.",
                    format->name);
    if (think == DS4P_SWITCH_OFF && format->thinking == THINKS_ALWAYS)
        return fail(error, DS4P_INVALID,
                    "this model always thinks. Leave out --think, or use its Instruct variant.");
    conversation->thinks = think != DS4P_SWITCH_OFF && format->thinking != THINKS_NEVER;
    return DS4P_OK;
}

/* Names are written into the formats' markup unescaped. */
static ds4p_status check_name(const char *name, ds4p_error *error) {
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:/";
    if (name && *name && !name[strspn(name, allowed)]) return DS4P_OK;
    return fail(error, DS4P_INVALID,
                "a tool is named \"%s\". Use only letters, digits and _ - . : / in a name.",
                gguf_printable(name ? name : "").text);
}

/* A model may once have written arguments that are no JSON object. They are kept, as text. */
static json_t *parse_arguments(const char *text) {
    if (!text || !*text) return json_object();
    json_t *arguments = json_loads(text, JSON_ALLOW_NUL, NULL);
    if (json_is_object(arguments)) return arguments;
    json_decref(arguments);
    return json_pack("{so}", "arguments", json_string_nocheck(text));
}

static ds4p_status import_calls(const ds4p_message *given, json_t **calls, ds4p_error *error) {
    if (given->call_count == 0 || !given->calls) return DS4P_OK;
    *calls = json_array();
    for (size_t i = 0; i < given->call_count; i++) {
        ds4p_tool_call call;
        TRY(import_item(&call, given->calls, i, error));
        TRY(check_name(call.name, error));
        if (json_array_append_new(*calls, json_pack("{ss so}", "name", call.name, "arguments",
                                                    parse_arguments(call.arguments))) != 0)
            return fail_out_of_memory(error);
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
    if (!text) return DS4P_OK;
    *schema = json_loads(text, JSON_ALLOW_NUL, NULL);
    if (json_is_object(*schema)) return DS4P_OK;
    json_decref(*schema);
    *schema = NULL;
    return fail(error, DS4P_INVALID, "the schema of %s must be a JSON object.", owner);
}

static ds4p_status import_tools(struct conversation *conversation, ds4p_error *error) {
    const ds4p_chat *chat = &conversation->chat;
    if (chat->tool_count == 0 || !chat->tools) return DS4P_OK;
    if (chat->tool_count > MOST_TOOLS)
        return fail(error, DS4P_INVALID, "there are %zu tools, and the limit is %d.",
                    chat->tool_count, MOST_TOOLS);
    conversation->tools = json_array();
    conversation->strict = json_array();
    for (size_t i = 0; i < chat->tool_count; i++) {
        ds4p_tool tool;
        json_t *parameters = NULL;
        TRY(import_item(&tool, chat->tools, i, error));
        TRY(check_name(tool.name, error));
        if (find_tool(conversation->tools, tool.name))
            return fail(error, DS4P_INVALID, "two tools are named %s. Rename one.", tool.name);
        TRY(parse_schema(tool.parameters, tool.name, &parameters, error));
        json_t *description = tool.description ? json_string_nocheck(tool.description) : NULL;
        json_t *parsed = json_pack("{ss so* so*}", "name", tool.name, "description", description,
                                   "parameters", parameters);
        if (json_array_append_new(conversation->tools, parsed) != 0 ||
            json_array_append_new(conversation->strict, json_boolean(tool.strict)) != 0)
            return fail_out_of_memory(error);
    }
    return DS4P_OK;
}

static ds4p_status check_tool_use(const struct chat_format *format,
                                  const struct conversation *conversation, ds4p_error *error) {
    const ds4p_chat *chat = &conversation->chat;
    bool uses_tools = conversation->tools;
    for (size_t i = 0; i < conversation->count; i++)
        uses_tools |=
            conversation->messages[i].calls || conversation->messages[i].role == DS4P_ROLE_TOOL;
    if (uses_tools && !format->calls)
        return fail(error, DS4P_UNSUPPORTED,
                    "this model's chat format, %s, has no `tools`. Leave out tools, their calls "
                    "and their results, or use another model.",
                    format->name);
    if ((unsigned)chat->tool_choice > DS4P_TOOL_CHOICE_REQUIRED)
        return fail(error, DS4P_INVALID, "`tool_choice` is not a ds4p_tool_choice.");
    if (chat->tool_choice == DS4P_TOOL_CHOICE_REQUIRED && !conversation->tools)
        return fail(error, DS4P_INVALID, "`tool_choice` requires a call, but there are no tools.");
    if (chat->tool_name && !find_tool(conversation->tools, chat->tool_name))
        return fail(error, DS4P_INVALID, "`tool_choice` names %s, which is not among the tools.",
                    gguf_printable(chat->tool_name).text);
    return DS4P_OK;
}

/* The last message becomes the start of the reply, which is then past any thinking. */
static ds4p_status take_reply_start(const struct chat_format *format,
                                    struct conversation *conversation, ds4p_error *error) {
    const struct message *last = &conversation->messages[conversation->count - 1];
    if (conversation->count < 2 || last->role != DS4P_ROLE_ASSISTANT || last->calls)
        return fail(error, DS4P_INVALID,
                    "only an assistant's text, after another message, can be continued.");
    if (format->thinking == THINKS_ALWAYS || conversation->chat.think == DS4P_SWITCH_ON ||
        conversation->schema || conversation->chat.tool_choice == DS4P_TOOL_CHOICE_REQUIRED)
        return fail(error, DS4P_INVALID,
                    "a reply cannot be continued with thinking, a schema or a required call. End "
                    "the messages with the user's.");
    conversation->reply_start = last->content;
    conversation->count--;
    conversation->thinks = false;
    return DS4P_OK;
}

static bool alternates(const struct conversation *conversation) {
    size_t first = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    for (size_t i = first; i < conversation->count; i++)
        if (conversation->messages[i].role !=
            ((i - first) % 2 ? DS4P_ROLE_ASSISTANT : DS4P_ROLE_USER))
            return false;
    return (conversation->count - first) % 2 == 1;
}

ds4p_status conversation_import(const ds4p_tokenizer *tokenizer, const ds4p_chat *chat,
                                struct conversation *conversation, ds4p_error *error) {
    const struct chat_format *format = tokenizer->chat_format;
    *conversation = (struct conversation){0};
    TRY(struct_import(&conversation->chat, sizeof conversation->chat, chat, error));
    TRY(check_format(tokenizer, error));
    TRY(choose_thinking(format, conversation, error));
    TRY(import_messages(conversation, error));
    TRY(import_tools(conversation, error));
    TRY(check_tool_use(format, conversation, error));
    TRY(parse_schema(conversation->chat.schema, "the reply", &conversation->schema, error));
    if (conversation->chat.continues) TRY(take_reply_start(format, conversation, error));
    if (format->needs_alternation && !alternates(conversation))
        return fail(
            error, DS4P_INVALID,
            "this model's chat format, %s, cannot express this sequence of %zu message%s. "
            "After one optional system message, alternate user and assistant, the user first "
            "and last.",
            format->name, conversation->count, plural(conversation->count));
    return DS4P_OK;
}

void conversation_free(struct conversation *conversation) {
    for (size_t i = 0; i < conversation->count; i++) json_decref(conversation->messages[i].calls);
    free(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->strict);
    json_decref(conversation->schema);
}
