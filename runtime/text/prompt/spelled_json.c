#include "runtime/text/prompt/spelled_json.h"

#include <string.h>

#define JSON_SPACE " \t\n\r"

/* The end of the string, number, constant or single other character at `at`. */
static const char *token_end(const char *at) {
    if (*at != '"') {
        size_t length = strcspn(at, JSON_SPACE ",:[]{}");
        return at + (length ? length : 1);
    }
    for (at++; *at != '"'; at++) at += *at == '\\';
    return at + 1;
}

static const char *value_end(const char *at) {
    size_t depth = 0;
    do {
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
        at = token_end(at);
    } while (depth > 0);
    return at;
}

bool spelled_next_member(const char **at, struct spelled_member *member) {
    const char *key = *at + strspn(*at, JSON_SPACE "{,");
    if (*key != '"') return false;
    member->key = (struct text_range){key, token_end(key)};
    const char *value = member->key.end + strspn(member->key.end, JSON_SPACE ":");
    member->value = (struct text_range){value, *at = value_end(value)};
    return true;
}

json_t *spelled_string(struct text_range quoted) {
    size_t length = quoted.end - quoted.start;
    if (!memchr(quoted.start, '\\', length))
        return json_stringn_nocheck(quoted.start + 1, length - 2);
    return json_loadb(quoted.start, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

bool spelled_is_compact(struct text_range json) {
    for (const char *at = json.start; at < json.end; at = token_end(at))
        if (strchr(JSON_SPACE, *at)) return false;
    return true;
}

/* As printf("%.17g") writes one, where fewer digits might do. */
static bool is_padded_real(struct text_range token) {
    const char *at = token.start + strspn(token.start, "-0.");
    size_t length = strspn(at, "0123456789.");
    size_t digits = length - (memchr(at, '.', length) != NULL);
    return (digits == 16 || digits == 17) && memchr(token.start, '.', token.end - token.start);
}

void prompt_spelled(struct prompt *prompt, struct text_range json, bool adds_spaces) {
    for (struct text_range token = {json.start, json.start};
         (token.start = token.end) < json.end;) {
        token.end = token_end(token.start);
        size_t length = token.end - token.start;
        if (*token.start == '"' ? memchr(token.start, '\\', length) != NULL
                                : is_padded_real(token)) {
            json_t *value = json_loadb(token.start, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
            prompt_json(prompt, value, 0);
            json_decref(value);
        } else {
            prompt_text_part(prompt, token.start, token.end);
        }
        if (adds_spaces && strchr(",:", *token.start)) prompt_text(prompt, " ");
    }
}
