#include "runtime/text/chat/reply_grammar.h"

#include "base/error.h"
#include "runtime/text/grammar/schema_grammar.h"

#include <string.h>

struct builder {
    const struct chat_format *format;
    const struct conversation *conversation;
    struct grammar *grammar;
    struct json_rules rules;
    ds4p_error error;
};

/* A rule for a call to any tool that may be chosen. */
static node_id one_call(struct builder *builder) {
    const struct conversation *conversation = builder->conversation;
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    node_id ending = grammar_markup(grammar, syntax->after_arguments, RETURN), any = NEVER;
    for (size_t i = 0; i < json_array_size(conversation->tools); i++) {
        const json_t *tool = json_array_get(conversation->tools, i);
        struct schema_source source = {json_object_get(tool, "parameters"),
                                       member_text(tool, "name"),
                                       json_is_true(json_array_get(conversation->strict, i))};
        const char *chosen = conversation->chat.tool_name;
        if (chosen && strcmp(chosen, source.owner) != 0) continue;
        node_id call =
            arguments_grammar(&builder->rules, source, syntax->parameters, ending, &builder->error);
        call =
            grammar_text(grammar, source.owner, grammar_markup(grammar, syntax->after_name, call));
        any = grammar_either(grammar, any, call);
    }
    return grammar_markup(grammar, syntax->before_name, any);
}

/* All that follows call_syntax.open. */
static node_id opened_calls(struct builder *builder) {
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    node_id call = one_call(builder), rest = grammar_markup(grammar, syntax->close, RETURN);
    if (syntax->between && !builder->conversation->chat.one_call)
        rest = grammar_repeat(grammar, grammar_markup(grammar, syntax->between, call), 0, UNBOUNDED,
                              rest);
    return grammar_markup(grammar, syntax->before_first, grammar_call(grammar, call, rest));
}

static node_id after_blank_lines(struct grammar *grammar, node_id next) {
    return grammar_repeat(grammar, grammar_text(grammar, "\n", RETURN), 0, 2, next);
}

/* All that follows the reasoning. */
static node_id answer(struct builder *builder) {
    const struct conversation *conversation = builder->conversation;
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    ds4p_tool_choice choice =
        conversation->tools ? conversation->chat.tool_choice : DS4P_TOOL_CHOICE_NONE;
    node_id opened = choice == DS4P_TOOL_CHOICE_NONE ? NEVER : opened_calls(builder), text = NEVER;
    node_id calls = opened == NEVER ? NEVER : grammar_markup(grammar, syntax->open, opened);
    if (builder->format->reply)
        calls = grammar_markup(grammar, builder->format->reply->calls_open, calls);
    if (choice == DS4P_TOOL_CHOICE_REQUIRED) return after_blank_lines(grammar, calls);

    if (conversation->schema)
        text = schema_grammar(&builder->rules,
                              (struct schema_source){conversation->schema, "the reply", true},
                              RETURN, &builder->error);
    else if (choice == DS4P_TOOL_CHOICE_NONE && syntax->hallmark)
        text = grammar_until(grammar, syntax->hallmark, NEVER, RETURN);
    else
        text = grammar_until(grammar, syntax->open, opened, RETURN);
    if (builder->format->reply)
        text = grammar_markup(grammar, builder->format->reply->text_open, text);
    return after_blank_lines(grammar, grammar_either(grammar, text, calls));
}

static bool is_constrained(const struct conversation *conversation) {
    if (conversation->schema) return true;
    if (!conversation->tools) return false;
    for (size_t i = 0; i < json_array_size(conversation->strict); i++)
        if (json_is_true(json_array_get(conversation->strict, i))) return true;
    const ds4p_chat *chat = &conversation->chat;
    return chat->tool_choice != DS4P_TOOL_CHOICE_AUTO || chat->tool_name || chat->one_call;
}

ds4p_status reply_grammar(const struct chat_format *format, const struct conversation *conversation,
                          struct grammar *grammar, node_id *start, ds4p_error *error) {
    *start = NEVER;
    if (!is_constrained(conversation)) return DS4P_OK;
    struct builder builder = {.format = format, .conversation = conversation, .grammar = grammar};
    grammar_init(grammar);
    json_rules_init(&builder.rules, grammar);
    *start = answer(&builder);
    if (conversation->thinks) {
        const struct reply_syntax *syntax = format->reply;
        node_id reasoned = grammar_until(grammar, syntax->think_close, *start, NEVER);
        *start = grammar_either(grammar, grammar_markup(grammar, syntax->think_open, reasoned),
                                syntax->think_open ? *start : NEVER);
    }
    if (builder.error.status != DS4P_OK) return fail_as(error, &builder.error);
    return grammar->is_too_large ? fail_out_of_memory(error) : DS4P_OK;
}
