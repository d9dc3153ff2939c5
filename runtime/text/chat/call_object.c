#include "runtime/text/chat/call_object.h"

#include "runtime/text/chat/json_mender.h"
#include "runtime/text/prompt/spelled_json.h"

static bool has_key(const struct spelled_member *member, const char *const *keys) {
    for (; *keys; keys++)
        if (span_is(member->key.start, (struct span){1, member->key.end - member->key.start - 1},
                    *keys))
            return true;
    return false;
}

static const char *const name_keys[] = {"name", "function", "tool", NULL};
static const char *const argument_keys[] = {"arguments", "parameters", "args", "input", NULL};
static const char *const idle_keys[] = {"id", "type", NULL};

/* `arguments` ends with an object, which `member` joins. */
static void add_member(struct prompt *arguments, const struct spelled_member *member) {
    if (arguments->is_out_of_memory) return;
    struct span before =
        span_trimmed(arguments->text.items, (struct span){0, --arguments->text.count});
    if (arguments->text.items[before.end - 1] != '{') prompt_text(arguments, ", ");
    prompt_text_part(arguments, member->key.start, member->value.end);
    prompt_text(arguments, "}");
}

/* OpenAI's APIs have the arguments in a string, and models imitate them. */
static bool write_quoted_arguments(struct text_range quoted, struct prompt *arguments) {
    json_t *string = spelled_string(quoted);
    const char *text = string ? json_string_value(string) : "";
    struct span span = span_trimmed(text, (struct span){0, json_string_length(string)});
    struct scanner scanner = {text, span.start, span.end, REPLY_ENDED, &(bool){false}};
    struct json_mender mender = {.gap = span.start};
    enum mending mending = scan_peek(&scanner) == '{' ? MENDING_ON : MENDING_STUCK;
    while (mending == MENDING_ON) mending = json_mend(&mender, &scanner, arguments);
    arguments->is_out_of_memory |= !string;
    json_decref(string);
    if (span.start == span.end) prompt_text(arguments, "{}");
    return span.start == span.end || (mending == MENDING_DONE && scanner.at == span.end);
}

static bool write_given_arguments(struct text_range value, struct prompt *arguments) {
    if (*value.start == '"') return write_quoted_arguments(value, arguments);
    if (*value.start == '{') prompt_text_part(arguments, value.start, value.end);
    if (*value.start == 'n') prompt_text(arguments, "{}");
    return *value.start == '{' || *value.start == 'n';
}

struct call_object call_object_read(const char *object, struct prompt *arguments) {
    struct call_object call = {0};
    struct text_range name = {0}, given = {0};
    struct spelled_member member;
    for (const char *at = object; spelled_next_member(&at, &member);) {
        if (!name.start && has_key(&member, name_keys)) {
            if (*member.value.start == '{') return call_object_read(member.value.start, arguments);
            name = member.value;
        } else if (!given.start && has_key(&member, argument_keys)) {
            given = member.value;
        } else {
            call.has_others |= !has_key(&member, idle_keys);
        }
    }
    call.has_arguments = given.start;
    if (!name.start || name.start[0] != '"' || name.start[1] == '"' ||
        (given.start && !write_given_arguments(given, arguments)))
        return call;
    if (!given.start) {
        prompt_text(arguments, "{}");
        for (const char *at = object; call.has_others && spelled_next_member(&at, &member);)
            if (member.value.start != name.start) add_member(arguments, &member);
    }
    call.name = spelled_string(name);
    arguments->is_out_of_memory |= !call.name;
    return call;
}

bool call_object_add_strays(const char *object, const json_t *properties,
                            struct prompt *arguments) {
    bool has_others = false;
    struct spelled_member member;
    for (const char *at = object; spelled_next_member(&at, &member);) {
        if (has_key(&member, idle_keys)) continue;
        json_t *key = spelled_string(member.key);
        if (key && json_object_get(properties, json_string_value(key)))
            add_member(arguments, &member);
        else
            has_others = true;
        json_decref(key);
    }
    return has_others;
}
