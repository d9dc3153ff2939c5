#include "runtime/text/grammar/grammar.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_NODES = 1 << 21, LONGEST_MARKER = 64 };

static node_id add(struct grammar *grammar, struct node node) {
    if (grammar->nodes.count < MOST_NODES && list_push(&grammar->nodes, node))
        return grammar->nodes.count - 1;
    grammar->is_too_large = true;
    return NEVER;
}

void grammar_init(struct grammar *grammar) {
    *grammar = (struct grammar){0};
    add(grammar, (struct node){.kind = NODE_NEVER});
    add(grammar, (struct node){.kind = NODE_RETURN});
}

void grammar_free(struct grammar *grammar) {
    free(grammar->nodes.items);
}

static node_id add_bytes(struct grammar *grammar, uint8_t low, uint8_t high, bool is_markup,
                         node_id next) {
    if (next == NEVER) return NEVER;
    return add(grammar, (struct node){NODE_BYTES, low, high, is_markup, next, NEVER});
}

node_id grammar_range(struct grammar *grammar, uint8_t low, uint8_t high, node_id next) {
    return add_bytes(grammar, low, high, false, next);
}

node_id grammar_any_of(struct grammar *grammar, const char *bytes, node_id next) {
    node_id any = NEVER;
    for (; *bytes; bytes++)
        any = grammar_either(grammar, any, grammar_range(grammar, *bytes, *bytes, next));
    return any;
}

static node_id spell(struct grammar *grammar, const char *text, bool is_markup, node_id next) {
    for (size_t i = text ? strlen(text) : 0; i-- > 0;)
        next = add_bytes(grammar, text[i], text[i], is_markup, next);
    return next;
}

node_id grammar_text(struct grammar *grammar, const char *text, node_id next) {
    return spell(grammar, text, false, next);
}

node_id grammar_markup(struct grammar *grammar, const char *text, node_id next) {
    return spell(grammar, text, true, next);
}

node_id grammar_either(struct grammar *grammar, node_id one, node_id other) {
    if (one == NEVER || other == NEVER) return one == NEVER ? other : one;
    return add(grammar, (struct node){.kind = NODE_EITHER, .next = one, .other = other});
}

node_id grammar_call(struct grammar *grammar, node_id rule, node_id next) {
    if (rule == NEVER || next == NEVER) return NEVER;
    return add(grammar, (struct node){.kind = NODE_CALL, .next = next, .other = rule});
}

node_id grammar_declare(struct grammar *grammar) {
    return add(grammar, (struct node){.kind = NODE_EITHER});
}

node_id grammar_define(struct grammar *grammar, node_id declared, node_id meaning) {
    if (declared != NEVER) grammar->nodes.items[declared].next = meaning;
    return meaning == NEVER ? NEVER : declared;
}

node_id grammar_repeat(struct grammar *grammar, node_id rule, uint32_t least, uint32_t most,
                       node_id next) {
    if (least > most || next == NEVER) return NEVER;
    node_id start = next;
    if (most == UNBOUNDED) {
        start = grammar_declare(grammar);
        grammar_define(grammar, start,
                       grammar_either(grammar, grammar_call(grammar, rule, start), next));
    }
    for (uint32_t i = least;
         most != UNBOUNDED && rule != NEVER && i < most && !grammar->is_too_large; i++)
        start = grammar_either(grammar, grammar_call(grammar, rule, start), next);
    for (uint32_t i = 0; i < least && start != NEVER; i++)
        start = grammar_call(grammar, rule, start);
    return start;
}

/* How much of `marker` has been seen, once `byte` follows `seen` bytes of it. */
static size_t seen_after(const char *marker, size_t seen, unsigned byte) {
    for (size_t kept = seen + 1; kept-- > 0;)
        if ((uint8_t)marker[kept] == byte && memcmp(marker, marker + seen - kept, kept) == 0)
            return kept + 1;
    return 0;
}

node_id grammar_until(struct grammar *grammar, const char *marker, node_id next, node_id instead) {
    size_t length = strnlen(marker, LONGEST_MARKER);
    if (next == NEVER && instead == NEVER) return NEVER;
    node_id states[LONGEST_MARKER + 1];
    for (size_t seen = 0; seen < length; seen++) states[seen] = grammar_declare(grammar);
    states[length] = next;
    for (size_t seen = 0; seen < length; seen++) {
        node_id ways = instead;
        for (unsigned low = 0, high; low <= UINT8_MAX; low = high + 1) {
            size_t after = seen_after(marker, seen, low);
            for (high = low; high < UINT8_MAX && seen_after(marker, seen, high + 1) == after;)
                high++;
            ways = grammar_either(grammar, ways,
                                  add_bytes(grammar, low, high, after > seen, states[after]));
        }
        grammar_define(grammar, states[seen], ways);
    }
    return states[0];
}
