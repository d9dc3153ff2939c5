#include "tools/server/request/content.h"

#include "base/buffer.h"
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

json_t *note_left_out(const char *type) {
    static const char *const nouns[][2] = {{"image", "An image"},      {"screenshot", "An image"},
                                           {"audio", "A recording"},   {"video", "A video"},
                                           {"document", "A document"}, {"input_file", "A file"}};
    /* The type is the client's text, which may not be cut inside a character. */
    int length = (int)strspn(type, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (length > 64) length = 64;
    warn_once("conversations hold `%.*s`, which this model cannot read. A note takes its place.",
              length, type);
    for (size_t i = 0; i < sizeof nouns / sizeof *nouns; i++)
        if (strstr(type, nouns[i][0]))
            return json_sprintf("[%s was left out here: you can read only text.]", nouns[i][1]);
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

static bool is_part(const json_t *value) {
    return json_is_string(value) || text_at(value, "type") ||
           (json_object_size(value) == 1 && text_at(value, "text"));
}

json_t *read_result(struct request *request, const json_t *object, const char *key) {
    json_t *result = field(object, key);
    bool has_parts = !result || is_part(result) || json_is_array(result);
    for (size_t i = 0; i < json_array_size(result); i++)
        has_parts &= is_part(json_array_get(result, i));
    return has_parts ? read_content(request, object, key) : json_text_of(request, result);
}
