#include "tools/server/request/tools.h"

#include "base/buffer.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/log.h"

#include <string.h>

struct declaring {
    struct request *request;
    const json_t *space; /* the namespace, or NULL */
    bool may_defer;      /* something can bring in a deferred tool */
    struct buffer *news; /* for the model, of tools that come late; or NULL */
};

static void declare(struct declaring declaring, const json_t *given);

json_t *tool_full_name(const char *space, const char *name) {
    if (!name) name = "";
    if (!space || !*space || strcmp(space, "functions") == 0) return json_string(name);
    size_t length = strlen(space);
    bool is_joined = length > 2 && strcmp(space + length - 2, "__") == 0;
    return json_sprintf("%s%s%s", space, is_joined ? "" : "__", name);
}

const json_t *tools_find(const struct request *request, const char *name) {
    json_t *found = json_object_get(request->tools, name), *tool;
    if (found) return found;
    const char *key;
    json_object_foreach(request->tools, key, tool) {
        if (strcmp(text_at(tool, "name"), name) != 0) continue;
        if (found) return NULL;
        found = tool;
    }
    return found;
}

/* ---- Definitions ---- */

/* Chat completions nest the members of a tool, a call or a choice under its type. */
static const json_t *unwrapped(const json_t *given) {
    const char *type = text_at(given, "type");
    const json_t *nested = field(given, type ? type : "function");
    return json_is_object(nested) ? nested : given;
}

static json_t *describe(const json_t *space, const json_t *tool) {
    const json_t *format = unwrapped(field(tool, "format"));
    const char *pieces[] = {text_at(space, "description"), text_at(tool, "description"),
                            text_at(format, "definition") ? "The input follows this grammar:"
                                                          : NULL,
                            text_at(format, "definition")};
    struct buffer text = {0};
    for (size_t i = 0; i < sizeof pieces / sizeof *pieces; i++) {
        if (!pieces[i] || (!*pieces[i] && i != 1)) continue;
        if (text.length > 0) buffer_add_text(&text, "\n\n");
        buffer_add_text(&text, pieces[i]);
    }
    json_t *description = text.bytes || pieces[1] ? json_string_nocheck(buffer_text(&text)) : NULL;
    buffer_free(&text);
    return description;
}

static json_t *parameters_of(const json_t *tool, enum tool_kind kind) {
    if (kind == TOOL_CUSTOM)
        return json_pack("{ss s{s{ss}} s[s]}", "type", "object", "properties", "input", "type",
                         "string", "required", "input");
    json_t *schema = field(tool, field(tool, "input_schema") ? "input_schema" : "parameters");
    return json_is_object(schema) ? json_incref(schema) : NULL;
}

static void add_news(struct buffer *news, json_t *text) {
    if (text && news->length > 0) buffer_add_text(news, "\n\n");
    if (text) buffer_add_text(news, json_string_value(text));
    json_decref(text);
}

static void declare_function(struct declaring declaring, const json_t *given, const char *name,
                             enum tool_kind kind) {
    struct request *request = declaring.request;
    const char *space = text_at(declaring.space, "name");
    bool is_late = declaring.news;
    if (!request_may_repeat(request, json_string_length(field(declaring.space, "name")) +
                                         json_string_length(field(declaring.space, "description"))))
        return;
    json_t *key = tool_full_name(space, name);
    // clang-format off
    json_t *tool = json_pack("{si ss ss* so* so* sb sb}",
        "kind", kind,
        "name", name,
        "namespace", space,
        "description", describe(declaring.space, given),
        "parameters", parameters_of(given, kind),
        "strict", json_is_true(field(given, "strict")),
        "unlisted", is_late || (declaring.may_defer && json_is_true(field(given, "defer_loading"))));
    // clang-format on
    const json_t *earlier = key ? json_object_get(request->tools, json_string_value(key)) : NULL;
    if (earlier && !is_late) warn_once("two tools are named %.64s. The first is used.", name);
    if (earlier && !(is_late && json_is_true(field(earlier, "unlisted"))))
        json_decref(tool);
    else if (json_object_set_new(request->tools, json_string_value(key), tool) != 0)
        refuse_for_memory(&request->refusal);
    if (is_late) add_news(declaring.news, tools_announce(request, json_string_value(key)));
    json_decref(key);
}

static bool is_client_search(const json_t *tool) {
    return is_one_of(text_at(tool, "type"), "tool_search") &&
           is_one_of(text_at(tool, "execution"), "client");
}

static void declare_one(struct declaring declaring, const json_t *given) {
    const char *type = text_at(given, "type");
    const json_t *tool = unwrapped(given);
    const char *name = text_at(tool, "name");
    if (is_one_of(type, "namespace") && !declaring.space) {
        declaring.space = given;
        declare(declaring, field(given, "tools"));
    } else if (is_client_search(given)) {
        declare_function(declaring, given, type, TOOL_SEARCH);
    } else if (name && *name &&
               (!type || is_one_of(type, "function") || field(tool, "input_schema"))) {
        declare_function(declaring, tool, name, TOOL_FUNCTION);
    } else if (name && *name && is_one_of(type, "custom")) {
        declare_function(declaring, tool, name, TOOL_CUSTOM);
    } else if (!type || is_one_of(type, "function|custom")) {
        warn_once("a tool without a name is left out.");
    } else {
        warn_once("tools of the type `%.64s` are built into a hosted model, and are left out.",
                  type);
    }
}

static json_t *referred_name(const json_t *reference) {
    return tool_full_name(text_at(reference, "namespace"), text_at(unwrapped(reference), "name"));
}

static void declare(struct declaring declaring, const json_t *given) {
    const json_t *reference =
        is_one_of(text_at(given, "type"), "tool_reference") ? given : field(given, "reference");
    if (json_is_array(given)) {
        for (size_t i = 0; i < json_array_size(given); i++)
            declare(declaring, json_array_get(given, i));
    } else if (field(given, "definition")) {
        declare(declaring, field(given, "definition"));
    } else if (reference && declaring.news) {
        json_t *name = referred_name(reference);
        add_news(declaring.news, tools_announce(declaring.request, json_string_value(name)));
        json_decref(name);
    } else if (json_is_object(given)) {
        declare_one(declaring, given);
    }
}

void tools_add_listed(struct request *request, const json_t *tools) {
    bool has_search = false;
    for (size_t i = 0; i < json_array_size(tools); i++)
        has_search |= is_client_search(json_array_get(tools, i));
    declare((struct declaring){.request = request, .may_defer = has_search}, tools);
}

/* ---- In mid-conversation ---- */

json_t *tools_announce(struct request *request, const char *name) {
    json_t *tool = name ? json_object_get(request->tools, name) : NULL;
    if (!json_is_true(field(tool, "unlisted")) || field(tool, "announced"))
        return name && *name ? json_sprintf("The tool %s is available.", name) : NULL;
    json_object_set_new(tool, "announced", json_true());
    json_t *shown = json_pack("{ss sO* sO*}", "name", name, "description",
                              field(tool, "description"), "parameters", field(tool, "parameters"));
    json_t *definition = json_text_of(request, shown);
    json_t *news =
        definition ? json_sprintf("This tool is now available, and is called like the others:\n%s",
                                  json_string_value(definition))
                   : NULL;
    json_decref(definition);
    json_decref(shown);
    return news;
}

json_t *tools_add_late(struct request *request, const json_t *tools) {
    struct buffer news = {0};
    declare((struct declaring){.request = request, .news = &news}, tools);
    if (news.is_out_of_memory) refuse_for_memory(&request->refusal);
    json_t *text = json_string_nocheck(buffer_text(&news));
    buffer_free(&news);
    return text;
}

json_t *tools_withdraw(const json_t *reference) {
    json_t *name = referred_name(reference);
    json_t *news =
        json_string_length(name) > 0
            ? json_sprintf("The tool %s is no longer available.", json_string_value(name))
            : NULL;
    json_decref(name);
    return news;
}

/* ---- The choice ---- */

static void choose_named(struct request *request, const json_t *choice) {
    json_t *name = is_one_of(text_at(choice, "type"), "tool_search") ? json_string("tool_search")
                                                                     : referred_name(choice);
    const json_t *tool = name ? tools_find(request, json_string_value(name)) : NULL;
    json_t *other;
    const char *key;
    json_object_foreach(request->tools, key, other) {
        if (other == tool) request->chat.tool_name = key;
    }
    request->chat.tool_choice = DS4P_TOOL_CHOICE_REQUIRED;
    if (json_string_length(name) == 0)
        reject(request, "tool_choice",
               "`tool_choice` has no `name`. Only the client's own tools can be called.");
    else if (!tool)
        reject(request, "tool_choice", "`tool_choice` names %.64s, which is not among the tools.",
               json_string_value(name));
    json_decref(name);
}

static void choose_by_word(struct request *request, const json_t *object, const char *key) {
    if (json_is_string(field(object, key)) && !*text_at(object, key)) return;
    int word = field_choice(request, object, key, "auto|none|required|any");
    if (word >= 0)
        request->chat.tool_choice =
            word < DS4P_TOOL_CHOICE_REQUIRED ? word : DS4P_TOOL_CHOICE_REQUIRED;
}

static void keep_allowed(struct request *request, const json_t *choice) {
    json_t *kept = json_object();
    const json_t *allowed = field_list(request, choice, "tools");
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        json_t *name = referred_name(json_array_get(allowed, i));
        json_object_set_new(kept, json_string_value(name), json_true());
        json_decref(name);
    }
    json_t *tool;
    const char *key;
    void *next;
    json_object_foreach_safe(request->tools, next, key, tool) {
        const char *space = text_at(tool, "namespace");
        if (!json_object_get(kept, key) && !json_object_get(kept, text_at(tool, "name")) &&
            !(space && json_object_get(kept, space)))
            json_object_del(request->tools, key);
    }
    json_decref(kept);
    choose_by_word(request, choice, "mode");
}

void read_openai_tools(struct request *request) {
    const json_t *functions = field_list(request, request->body, "functions");
    tools_add_listed(request, field_array(request, request->body, "tools"));
    request->calls_function =
        json_array_size(functions) > 0 && json_object_size(request->tools) == 0;
    tools_add_listed(request, functions);
}

void read_openai_tool_choice(struct request *request) {
    const json_t *body = request->body;
    const char *key = field(body, "tool_choice") ? "tool_choice" : "function_call";
    const json_t *choice = field(body, key);
    request->chat.one_call =
        !field_flag(request, body, "parallel_tool_calls", true) || request->calls_function;
    if (!json_is_object(choice)) {
        choose_by_word(request, body, key);
    } else if (is_one_of(text_at(choice, "type"), "allowed_tools")) {
        keep_allowed(request, unwrapped(choice));
    } else if (is_one_of(text_at(choice, "type"), "auto|none|required|any")) {
        choose_by_word(request, choice, "type");
    } else {
        choose_named(request, choice);
        request->chat.one_call = true;
    }
}

void read_anthropic_tools(struct request *request) {
    static const char hosted_search[] = "tool_search_tool";
    const json_t *tools = field_array(request, request->body, "tools");
    struct declaring declaring = {.request = request, .may_defer = true};
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const char *type = text_at(json_array_get(tools, i), "type");
        if (type && strncmp(type, hosted_search, strlen(hosted_search)) == 0)
            declaring.may_defer = false;
    }
    declare(declaring, tools);
    const json_t *choice = field_object(request, request->body, "tool_choice");
    if (!choice) return;
    if (is_one_of(field_required_text(request, choice, "type"), "tool"))
        choose_named(request, choice);
    else
        choose_by_word(request, choice, "type");
    request->chat.one_call = field_flag(request, choice, "disable_parallel_tool_use", false);
}
