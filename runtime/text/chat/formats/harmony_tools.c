/* The text is that of gpt-oss's template, down to the indentation that it lets through. */
#include "runtime/text/chat/formats/harmony_tools.h"

#include "runtime/text/chat/conversation.h"

#include <string.h>

enum { LONGEST_ITEM_TYPE = 50 }; /* in characters; an array of a longer one is any[] */

static void write_type(struct prompt *prompt, const json_t *schema);

static bool has_type(const json_t *schema, const char *type) {
    const char *given = member_text(schema, "type");
    return given && strcmp(given, type) == 0;
}

/* NULL for any but these. */
static const char *scalar_type(const json_t *schema) {
    if (has_type(schema, "number") || has_type(schema, "integer")) return "number";
    if (has_type(schema, "boolean")) return "boolean";
    return has_type(schema, "string") ? "string" : NULL;
}

static void write_joined(struct prompt *prompt, const json_t *values, const char *between) {
    for (size_t i = 0; i < json_array_size(values); i++) {
        if (i > 0) prompt_text(prompt, between);
        prompt_python(prompt, json_array_get(values, i));
    }
}

static void write_comment(struct prompt *prompt, const json_t *owner, const char *ending) {
    const char *description = member_text(owner, "description");
    if (!description || !*description) return;
    prompt_text(prompt, "// ");
    prompt_text(prompt, description);
    prompt_text(prompt, ending);
}

static void write_key(struct prompt *prompt, const json_t *object, const char *key) {
    const json_t *required = json_object_get(object, "required");
    bool is_required = false;
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        is_required |= name && strcmp(name, key) == 0;
    }
    prompt_text(prompt, key);
    prompt_text(prompt, is_required ? ": " : "?: ");
}

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++) count += (*text & 0xc0) != 0x80;
    return count;
}

static void write_item_type(struct prompt *prompt, const json_t *items) {
    struct prompt inner = {.vocabulary = prompt->vocabulary};
    if (scalar_type(items))
        prompt_text(&inner, scalar_type(items));
    else
        write_type(&inner, items);
    prompt->is_out_of_memory |= inner.is_out_of_memory;
    const char *text = inner.text.items;
    bool is_plain =
        text && count_characters(text) <= LONGEST_ITEM_TYPE && strcmp(text, "object | object") != 0;
    prompt_text(prompt, is_plain ? text : "any");
    prompt_free(&inner);
}

static void write_variants(struct prompt *prompt, const json_t *variants) {
    for (size_t i = 0; i < json_array_size(variants); i++) {
        const json_t *variant = json_array_get(variants, i);
        if (i > 0) prompt_text(prompt, " | \n");
        write_type(prompt, variant);
        write_comment(prompt, variant, "");
        if (!json_object_get(variant, "default")) continue;
        prompt_text(prompt, "                    // default: ");
        prompt_json(prompt, json_object_get(variant, "default"), 0);
    }
}

static void write_object(struct prompt *prompt, const json_t *schema) {
    const char *key, *before = "{\n";
    json_t *property;
    json_object_foreach(json_object_get(schema, "properties"), key, property) {
        prompt_text(prompt, before);
        write_key(prompt, schema, key);
        prompt_text(prompt, "\n                ");
        write_type(prompt, property);
        before = ", ";
    }
    prompt_text(prompt, json_object_size(json_object_get(schema, "properties")) ? "}" : "object");
}

static void write_type(struct prompt *prompt, const json_t *schema) {
    const json_t *types = json_object_get(schema, "type"),
                 *values = json_object_get(schema, "enum");
    const char *or_null = json_is_true(json_object_get(schema, "nullable")) ? " | null" : "";
    if (has_type(schema, "array")) {
        write_item_type(prompt, json_object_get(schema, "items"));
        prompt_text(prompt, "[]");
        prompt_text(prompt, or_null);
    } else if (json_array_size(types) > 0) {
        write_joined(prompt, types, " | ");
    } else if (json_array_size(json_object_get(schema, "oneOf")) > 0) {
        write_variants(prompt, json_object_get(schema, "oneOf"));
    } else if (has_type(schema, "string") && json_array_size(values) > 0) {
        prompt_text(prompt, "\"");
        write_joined(prompt, values, "\" | \"");
        prompt_text(prompt, "\"");
    } else if (has_type(schema, "object")) {
        write_object(prompt, schema);
    } else {
        prompt_text(prompt, scalar_type(schema) ? scalar_type(schema) : "any");
        if (has_type(schema, "string")) prompt_text(prompt, or_null);
    }
}

static void write_default(struct prompt *prompt, const json_t *schema) {
    const json_t *value = json_object_get(schema, "default");
    if (!value) return;
    bool is_listed = json_array_size(json_object_get(schema, "enum")) > 0;
    bool is_union = json_array_size(json_object_get(schema, "oneOf")) > 0;
    prompt_text(prompt, is_union && !is_listed ? "// default: " : ", // default: ");
    if (json_is_string(value) && (is_listed || is_union))
        prompt_python(prompt, value);
    else
        prompt_json(prompt, value, 0);
}

static void write_parameters(struct prompt *prompt, const json_t *parameters) {
    json_t *properties = json_object_get(parameters, "properties"), *schema;
    if (json_object_size(properties) == 0) return;
    prompt_text(prompt, "_: {\n");
    const char *key;
    json_object_foreach(properties, key, schema) {
        write_comment(prompt, schema, "\n");
        write_key(prompt, parameters, key);
        write_type(prompt, schema);
        write_default(prompt, schema);
        prompt_text(prompt, ",\n");
    }
    prompt_text(prompt, "}");
}

void harmony_declare_tools(struct prompt *prompt, const json_t *tools) {
    prompt_text(prompt, "# Tools\n\n## functions\n\nnamespace functions {\n\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        write_comment(prompt, tool, "\n");
        prompt_text(prompt, "type ");
        prompt_text(prompt, member_text(tool, "name"));
        prompt_text(prompt, " = (");
        write_parameters(prompt, json_object_get(tool, "parameters"));
        prompt_text(prompt, ") => any;\n\n");
    }
    prompt_text(prompt, "} // namespace functions");
}
