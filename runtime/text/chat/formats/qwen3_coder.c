/* Qwen3-Coder and Qwen3-Coder-Next: ChatML, with tools and calls written as tags. */
#include "runtime/text/chat/formats/chatml.h"

#include <string.h>

const struct call_syntax function_tags = {
    .open = "<tool_call>",
    .between = "\n</tool_call>\n<tool_call>",
    .close = "\n</tool_call>",
    .before_name = "\n<function=",
    .after_name = ">\n",
    .after_arguments = "</function>",
    .parameters = &(const struct parameter_syntax){.before_name = "<parameter=",
                                                   .before_text = ">",
                                                   .close = "</parameter>",
                                                   .after_close = "\n",
                                                   .padding = "\n",
                                                   .none = "",
                                                   .has_python_scalars = true},
};

const char function_tags_lesson[] =
    "\n\nIf you choose to call a function ONLY reply in the following format with NO suffix:\n\n"
    "<tool_call>\n<function=example_function_name>\n"
    "<parameter=example_parameter_1>\nvalue_1\n</parameter>\n"
    "<parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\n"
    "multiple lines\n</parameter>\n</function>\n</tool_call>\n\n"
    "<IMPORTANT>\nReminder:\n"
    "- Function calls MUST follow the specified format: an inner <function=...></function> block "
    "must be nested within <tool_call></tool_call> XML tags\n"
    "- Required parameters MUST be specified\n"
    "- You may provide optional reasoning for your function call in natural language BEFORE the "
    "function call, but NOT after\n"
    "- If there is no function call available, answer the question like normal with your current "
    "knowledge and do not tell the user about function calls\n</IMPORTANT>";

void write_function_tags(struct prompt *prompt, const json_t *calls, enum scalars scalars) {
    struct call_syntax syntax = function_tags;
    struct parameter_syntax parameters = *syntax.parameters;
    parameters.has_python_scalars = scalars == SCALARS_PYTHON;
    syntax.parameters = &parameters;
    write_calls(prompt, &syntax, calls);
}

static void write_tag(struct prompt *prompt, const char *opening, const char *name) {
    prompt_text(prompt, opening);
    prompt_text(prompt, name);
    prompt_text(prompt, ">");
}

static void write_element(struct prompt *prompt, const char *name, const json_t *value,
                          enum scalars scalars) {
    write_tag(prompt, "\n<", name);
    if (scalars == SCALARS_PYTHON || json_is_string(value))
        prompt_python(prompt, value);
    else
        prompt_json(prompt, value, 0);
    write_tag(prompt, "</", name);
}

static void write_description(struct prompt *prompt, const json_t *owner) {
    const char *description = member_text(owner, "description");
    if (!description) return;
    struct text_range range = trimmed(description);
    prompt_text(prompt, "\n<description>");
    prompt_text_part(prompt, range.start, range.end);
    prompt_text(prompt, "</description>");
}

/* Several types are written as Python shows a list. */
static void write_type(struct prompt *prompt, const json_t *type) {
    if (!json_is_array(type)) {
        write_element(prompt, "type", type, SCALARS_PYTHON);
        return;
    }
    prompt_text(prompt, "\n<type>[");
    for (size_t i = 0; i < json_array_size(type); i++) {
        prompt_text(prompt, i > 0 ? ", '" : "'");
        prompt_python(prompt, json_array_get(type, i));
        prompt_text(prompt, "'");
    }
    prompt_text(prompt, "]</type>");
}

static void write_parameter(struct prompt *prompt, const char *name, json_t *schema,
                            enum scalars scalars) {
    prompt_text(prompt, "\n<parameter>\n<name>");
    prompt_text(prompt, name);
    prompt_text(prompt, "</name>");
    if (json_object_get(schema, "type")) write_type(prompt, json_object_get(schema, "type"));
    write_description(prompt, schema);
    const char *key;
    json_t *value;
    json_object_foreach(schema, key, value) {
        if (strcmp(key, "name") != 0 && strcmp(key, "type") != 0 && strcmp(key, "description") != 0)
            write_element(prompt, key, value, scalars);
    }
    prompt_text(prompt, "\n</parameter>");
}

static void write_tool(struct prompt *prompt, const json_t *tool, enum scalars scalars) {
    json_t *parameters = json_object_get(tool, "parameters"), *value;
    const char *key;
    prompt_text(prompt, "\n<function>");
    write_element(prompt, "name", json_object_get(tool, "name"), scalars);
    write_description(prompt, tool);
    prompt_text(prompt, "\n<parameters>");
    json_object_foreach(json_object_get(parameters, "properties"), key, value) {
        write_parameter(prompt, key, value, scalars);
    }
    json_object_foreach(parameters, key, value) {
        if (strcmp(key, "type") != 0 && strcmp(key, "properties") != 0)
            write_element(prompt, key, value, scalars);
    }
    prompt_text(prompt, "\n</parameters>\n</function>");
}

/* Returns how many messages it has taken in. */
static size_t render_tools(struct prompt *prompt, const struct conversation *conversation,
                           enum scalars scalars) {
    bool has_system = conversation->messages[0].role == DS4P_ROLE_SYSTEM;
    chatml_start_turn(prompt, DS4P_ROLE_SYSTEM);
    prompt_text(prompt, has_system ? conversation->messages[0].content
                                   : "You are Qwen, a helpful AI assistant that can interact with "
                                     "a computer to solve tasks.");
    prompt_markup(prompt, "\n\n# Tools\n\nYou have access to the following functions:\n\n<tools>");
    for (size_t i = 0; i < json_array_size(conversation->listed); i++)
        write_tool(prompt, json_array_get(conversation->listed, i), scalars);
    prompt_markup(prompt, "\n</tools>");
    prompt_markup(prompt, function_tags_lesson);
    chatml_end_turn(prompt);
    return has_system;
}

static void render(struct prompt *prompt, const struct conversation *conversation,
                   enum scalars scalars, const char *after_results) {
    for (size_t i = conversation->listed ? render_tools(prompt, conversation, scalars) : 0;
         i < conversation->count; i++) {
        const struct message *message = &conversation->messages[i];
        struct text_range content = {message->content, strchr(message->content, '\0')};
        if (message->role == DS4P_ROLE_TOOL) {
            chatml_render_result(prompt, conversation, i, content, after_results);
            continue;
        }
        if (message->calls) content = trimmed(message->content);
        chatml_start_turn(prompt, message->role);
        prompt_text_part(prompt, content.start, content.end);
        if (message->calls && content.start < content.end) prompt_text(prompt, "\n\n");
        if (message->calls) write_function_tags(prompt, message->calls, scalars);
        chatml_end_turn(prompt);
    }
    chatml_start_turn(prompt, DS4P_ROLE_ASSISTANT);
}

static void render_coder(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, SCALARS_PYTHON, "\n");
}

static void render_coder_next(struct prompt *prompt, const struct conversation *conversation) {
    render(prompt, conversation, SCALARS_JSON, "");
}

const struct chat_format qwen3_coder_next_format = {
    .name = "qwen3-coder-next",
    .template_has = {"<function=", "json_dict[json_key] is string"},
    .render = render_coder_next,
    .calls = &function_tags,
};

const struct chat_format qwen3_coder_format = {
    .name = "qwen3-coder",
    .template_has = {"<|im_start|>", "<function="},
    .render = render_coder,
    .calls = &function_tags,
};
