#include "tools/server/request/content.h"

#include "base/buffer.h"
#include "tools/server/request/conversation.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"
#include "tools/server/request/tools.h"

#include <string.h>

static void add_parts(struct request *request, json_t *parts, struct buffer *text);

static void add_paragraph(struct buffer *text, const char *paragraph) {
    if (!paragraph || !*paragraph) return;
    if (text->length > 0) buffer_add_text(text, "\n\n");
    buffer_add_text(text, paragraph);
}

/* Takes the reference. */
static void add_string(struct buffer *text, json_t *string) {
    add_paragraph(text, json_string_value(string));
    json_decref(string);
}

/* NULL unless the type is of something that is not text. */
static const char *medium_of(const char *type) {
    static const char *const nouns[][2] = {{"image", "An image"},      {"screenshot", "An image"},
                                           {"audio", "A recording"},   {"video", "A video"},
                                           {"document", "A document"}, {"input_file", "A file"}};
    for (size_t i = 0; i < sizeof nouns / sizeof *nouns; i++)
        if (strstr(type, nouns[i][0])) return nouns[i][1];
    return NULL;
}

json_t *note_left_out(const char *type) {
    /* The type is the client's text, which may not be cut inside a character. */
    int length = (int)strspn(type, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (length > 64) length = 64;
    warn_once("conversations hold `%.*s`, which this model cannot read. A note takes its place.",
              length, type);
    if (medium_of(type))
        return json_sprintf("[%s was left out here: you can read only text.]", medium_of(type));
    return json_sprintf("[Something of the type %.*s was left out here.]", length, type);
}

/* The part becomes its note, so that a stored conversation holds no pictures. */
static void leave_out(json_t *part, const char *type, struct buffer *text) {
    json_t *note = note_left_out(type);
    add_paragraph(text, json_string_value(note));
    json_object_clear(part);
    json_object_set_new(part, "text", note);
}

static void add_document(struct request *request, json_t *part, struct buffer *text) {
    const json_t *source = field(part, "source");
    add_paragraph(text, text_at(part, "title"));
    add_paragraph(text, text_at(part, "context"));
    if (is_one_of(text_at(source, "type"), "text"))
        add_paragraph(text, text_at(source, "data"));
    else if (field(source, "content"))
        add_parts(request, field(source, "content"), text);
    else
        leave_out(part, "document", text);
}

static void add_part(struct request *request, json_t *part, struct buffer *text) {
    const char *type = text_at(part, "type");
    if (!type) type = "unnamed";
    if (text_at(part, "text")) {
        add_paragraph(text, text_at(part, "text"));
    } else if (is_one_of(type, "refusal")) {
        add_paragraph(text, text_at(part, "refusal"));
    } else if (is_one_of(type, "document")) {
        add_document(request, part, text);
    } else if (is_one_of(type, "tool_reference")) {
        add_string(text, tools_announce(request,
                                        text_at(part, field(part, "name") ? "name" : "tool_name")));
    } else if (is_one_of(type, "tool_addition")) {
        add_string(text, tools_add_late(request, field(part, "tool")));
    } else if (is_one_of(type, "tool_removal")) {
        add_string(text, tools_withdraw(field(part, "tool")));
    } else if (is_one_of(type, "search_result|web_search_result|web_fetch_result|web_fetch_tool_"
                               "result|web_search_tool_result|mcp_tool_result|compaction")) {
        add_paragraph(text, text_at(part, "title"));
        add_paragraph(text, text_at(part, field(part, "source") ? "source" : "url"));
        add_parts(request, field(part, "content"), text);
    } else if (!is_one_of(type, "text|input_text|output_text|thinking|redacted_thinking")) {
        leave_out(part, type, text);
    }
}

static void add_parts(struct request *request, json_t *parts, struct buffer *text) {
    if (json_is_object(parts)) add_part(request, parts, text);
    if (json_is_number(parts) || json_is_boolean(parts))
        add_string(text, json_text_of(request, parts));
    add_paragraph(text, json_string_value(parts));
    for (size_t i = 0; i < json_array_size(parts); i++)
        add_parts(request, json_array_get(parts, i), text);
}

json_t *read_part(struct request *request, json_t *part) {
    struct buffer joined = {0};
    add_parts(request, part, &joined);
    json_t *text = joined.is_out_of_memory ? NULL : json_string_nocheck(buffer_text(&joined));
    if (!text) refuse_for_memory(&request->refusal);
    buffer_free(&joined);
    return text;
}

json_t *read_content(struct request *request, const json_t *object, const char *key) {
    json_t *content = field(object, key);
    if (!content || json_is_string(content)) return json_incref(content);
    if (!json_is_array(content) && !json_is_object(content))
        reject(request, key, "`%s` must be a string or a list of parts.", key);
    return read_part(request, content);
}

/* A tool's own data may have a `type` too. */
static bool is_part(const json_t *value) {
    const char *type = text_at(value, "type");
    if (!type)
        return json_is_string(value) || (json_object_size(value) == 1 && text_at(value, "text"));
    return medium_of(type) || field(value, "file") ||
           is_one_of(type, "text|input_text|output_text|search_result|tool_reference");
}

json_t *read_result(struct request *request, const json_t *object, const char *key) {
    json_t *result = field(object, key);
    bool has_parts =
        !result || is_part(result) || (json_is_array(result) && json_array_size(result) == 0);
    for (size_t i = 0; i < json_array_size(result); i++)
        has_parts |=
            json_is_object(json_array_get(result, i)) && is_part(json_array_get(result, i));
    return has_parts ? read_content(request, object, key) : json_text_of(request, result);
}

/* ---- Blocks, which may be more than text ---- */

static void read_reply_block(struct request *request, json_t *block, bool takes_calls) {
    json_t *reply = request_last_reply(request);
    const char *type = text_at(block, "type");
    if (is_one_of(type, "thinking|reasoning"))
        request_extend(request, reply, "reasoning",
                       read_part(request, field(block, field(block, type) ? type : "text")));
    else if (!is_one_of(type, "tool_use"))
        request_extend(request, reply, "content", read_part(request, block));
    else if (takes_calls)
        request_add_call(request, reply, text_at(block, "id"), text_at(block, "name"),
                         field(block, "input"));
}

json_t *read_blocks(struct request *request, ds4p_role role, const json_t *given) {
    json_t *content = field(given, "content");
    json_t *turn = role == DS4P_ROLE_ASSISTANT ? request_last_reply(request) : NULL;
    for (size_t i = 0; i < (json_is_array(content) ? json_array_size(content) : content != NULL);
         i++) {
        json_t *block = json_is_array(content) ? json_array_get(content, i) : content;
        if (role == DS4P_ROLE_ASSISTANT) {
            read_reply_block(request, block, json_array_size(field(given, "tool_calls")) == 0);
        } else if (is_one_of(text_at(block, "type"), "tool_result")) {
            request_add_result(request, text_at(block, "tool_use_id"),
                               read_result(request, block, "content"));
            turn = NULL;
        } else {
            if (!turn) turn = request_add_message(request, role, NULL);
            request_extend(request, turn, "content", read_part(request, block));
        }
    }
    return turn;
}

ds4p_role read_role(struct request *request, const json_t *message, bool is_last) {
    static const char words[] = "user|assistant|system|developer|latest_reminder|tool|function";
    static const ds4p_role roles[] = {DS4P_ROLE_USER,   DS4P_ROLE_ASSISTANT, DS4P_ROLE_SYSTEM,
                                      DS4P_ROLE_SYSTEM, DS4P_ROLE_SYSTEM,    DS4P_ROLE_TOOL,
                                      DS4P_ROLE_TOOL};
    if (!is_last && !is_one_of(text_at(message, "role"), words)) {
        warn_once("conversations hold a message of an unknown role. It is taken for the user's.");
        return DS4P_ROLE_USER;
    }
    int word = field_required_choice(request, message, "role", words);
    ds4p_role role = word < 0 ? DS4P_ROLE_USER : roles[word];
    const json_t *content = field(message, "content");
    if (is_last && role == DS4P_ROLE_USER && !json_is_string(content) && !json_is_array(content) &&
        !json_is_object(content))
        reject(request, "content",
               "the last message's `content` must be a string or a list of parts.");
    return role;
}
