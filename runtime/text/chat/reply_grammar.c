#include "runtime/text/chat/reply_grammar.h"

#include "base/error.h"
#include "runtime/text/grammar/schema_grammar.h"

#include <string.h>

/* For the markup around all the schemas, and around each. */
enum { MARKUP_WORK = 1 << 18, CALL_WORK = 256 };

struct builder {
    const struct chat_format *format;
    const struct conversation *conversation;
    struct grammar *grammar;
    ds4p_error error;
};

static bool is_strict(const struct conversation *conversation, size_t tool) {
    return json_is_true(json_array_get(conversation->strict, tool));
}

static bool has_strict_tool(const struct conversation *conversation) {
    for (size_t i = 0; i < json_array_size(conversation->tools); i++)
        if (is_strict(conversation, i)) return true;
    return false;
}

static term tool_name(struct builder *builder, const char *name, term next) {
    const struct call_syntax *syntax = builder->format->calls;
    if (syntax->parameters || syntax->is_addressed)
        return grammar_text(builder->grammar, name, next);
    struct prompt escaped = {0};
    prompt_escaped(&escaped, name, name + strlen(name));
    terms_require(&builder->grammar->terms, !escaped.is_out_of_memory, OUT_OF_MEMORY);
    next = grammar_text(builder->grammar, escaped.text.items, next);
    prompt_free(&escaped);
    return next;
}

static void add_call(struct builder *builder, size_t index) {
    const struct conversation *conversation = builder->conversation;
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    const json_t *tool = json_array_get(conversation->tools, index);
    struct schema_source source = {json_object_get(tool, "parameters"), member_text(tool, "name"),
                                   is_strict(conversation, index) ? SCHEMA_STRICT
                                                                  : SCHEMA_PERMISSIVE,
                                   syntax->parameters, NULL};
    const char *chosen = conversation->chat.tool_name;
    if (builder->error.status != DS4P_OK || (chosen && strcmp(chosen, source.owner) != 0)) return;
    /* A model that is made to call may not know how to go on after a closing tag. */
    if (source.rigour == SCHEMA_PERMISSIVE &&
        conversation->chat.tool_choice == DS4P_TOOL_CHOICE_AUTO)
        source.end_of_call = *syntax->after_arguments ? syntax->after_arguments : syntax->close;
    terms_allow(&grammar->terms, CALL_WORK);
    term arguments = arguments_grammar(grammar, source, &builder->error);
    terms_allow(&grammar->terms, CALL_WORK + strlen(source.owner));
    grammar_add_way(grammar, tool_name(builder, source.owner,
                                       grammar_markup(grammar, syntax->after_name, arguments)));
}

/* All the calls, from the first one's name on. */
static term named_calls(struct builder *builder) {
    const struct conversation *conversation = builder->conversation;
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    size_t first = grammar->ways.count;
    /* Strict tools go first, as the others can do without their share of the work. */
    for (int strict = 1; strict >= 0; strict--)
        for (size_t i = 0; i < json_array_size(conversation->tools); i++)
            if (is_strict(conversation, i) == strict) add_call(builder, i);
    terms_allow(&grammar->terms, MARKUP_WORK);
    term call = grammar_join_ways(grammar, first);
    call = grammar_then(grammar, call, grammar_markup(grammar, syntax->after_arguments, DONE));
    term rest = grammar_markup(grammar, syntax->close, DONE);
    if (syntax->between && !conversation->chat.one_call)
        rest = grammar_repeat(grammar,
                              grammar_markup(grammar, syntax->between,
                                             grammar_markup(grammar, syntax->before_name, call)),
                              rest);
    return grammar_then(grammar, call, rest);
}

/* `named` with all that leads up to it. */
static term opened_calls(struct builder *builder, term named) {
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    if (named == NEVER) return NEVER;
    term first = grammar_markup(grammar, syntax->before_name, named);
    return grammar_markup(grammar, syntax->open,
                          grammar_markup(grammar, syntax->before_first, first));
}

/* Any text, and then perhaps the calls. */
static term text_and_calls(struct builder *builder, term named) {
    const struct call_syntax *syntax = builder->format->calls;
    struct grammar *grammar = builder->grammar;
    term text =
        grammar_without(grammar, grammar_anything(grammar),
                        named == NEVER && syntax->hallmark ? syntax->hallmark : syntax->open);
    term calls = opened_calls(builder, named);
    /* The reader takes a call in tags even without `open`, so that must fit its schema too. */
    if (named != NEVER && syntax->parameters && *syntax->before_name &&
        has_strict_tool(builder->conversation)) {
        const char *head = syntax->before_name + strspn(syntax->before_name, "\n");
        text = grammar_without(grammar, text, head);
        calls = grammar_either(grammar, calls, grammar_markup(grammar, head, named));
    }
    return grammar_then(grammar, text, grammar_either(grammar, DONE, calls));
}

static term after_blank_lines(struct grammar *grammar, term next) {
    term line = grammar_either(grammar, DONE, grammar_text(grammar, "\n", DONE));
    return grammar_then(grammar, line, grammar_then(grammar, line, next));
}

/* All that follows the reasoning. */
static term answer(struct builder *builder) {
    const struct conversation *conversation = builder->conversation;
    const struct reply_syntax *reply = builder->format->reply;
    struct grammar *grammar = builder->grammar;
    ds4p_tool_choice choice =
        conversation->tools ? conversation->chat.tool_choice : DS4P_TOOL_CHOICE_NONE;
    struct schema_source source = {conversation->schema, "the reply",
                                   .rigour = conversation->chat.loose_schema ? SCHEMA_LOOSE
                                                                             : SCHEMA_STRICT};
    term text = source.root && choice != DS4P_TOOL_CHOICE_REQUIRED
                    ? schema_grammar(grammar, source, &builder->error)
                    : NEVER;
    terms_allow(&grammar->terms, MARKUP_WORK);
    term named = choice == DS4P_TOOL_CHOICE_NONE ? NEVER : named_calls(builder);
    if (!source.root && choice != DS4P_TOOL_CHOICE_REQUIRED) text = text_and_calls(builder, named);
    term calls =
        grammar_markup(grammar, reply ? reply->calls_open : NULL, opened_calls(builder, named));
    text = grammar_markup(grammar, reply ? reply->text_open : NULL, text);
    return after_blank_lines(grammar, grammar_either(grammar, text, calls));
}

bool reply_is_constrained(const struct conversation *conversation) {
    const ds4p_chat *chat = &conversation->chat;
    return conversation->schema ||
           (conversation->tools && (chat->tool_choice != DS4P_TOOL_CHOICE_AUTO || chat->tool_name ||
                                    chat->one_call || has_strict_tool(conversation)));
}

ds4p_status reply_grammar(const struct chat_format *format, const struct conversation *conversation,
                          struct grammar *grammar, term *start, ds4p_error *error) {
    struct builder builder = {.format = format, .conversation = conversation, .grammar = grammar};
    *start = answer(&builder);
    if (conversation->thinks) {
        const struct reply_syntax *syntax = format->reply;
        term reasoned = grammar_then(
            grammar, grammar_without(grammar, grammar_anything(grammar), syntax->think_close),
            grammar_markup(grammar, syntax->think_close, *start));
        *start = grammar_either(grammar, grammar_markup(grammar, syntax->think_open, reasoned),
                                syntax->think_open ? *start : NEVER);
    }
    if (builder.error.status != DS4P_OK) return fail_as(error, &builder.error);
    return grammar->terms.trouble ? fail_out_of_memory(error) : DS4P_OK;
}
