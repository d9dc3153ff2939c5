#include "runtime/text/grammar/container_terms.h"

#include "runtime/text/grammar/distinct_terms.h"

#include <stdlib.h>
#include <string.h>

/* After so many undeclared members, those that are required come next. A model that has not been
 * shown the schema would otherwise never come to them, and so could never close the object. */
enum { MOST_OTHERS_FIRST = 16 };

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* ---- Arrays ---- */

struct array_rules {
    struct array_shape shape;
    term comma, close, close_empty, ending;
};

/* What follows the opening bracket or an item. */
struct array {
    term rules, used;
    uint32_t count; /* only as far as it matters */
};

static term any_byte_of(struct grammar *grammar, const char *bytes) {
    size_t first = grammar->ways.count;
    for (; *bytes; bytes++)
        grammar_add_way(grammar, grammar_text(grammar, (char[]){*bytes, '\0'}, DONE));
    return grammar_join_ways(grammar, first);
}

term array_term(struct grammar *grammar, struct array_shape shape) {
    const term *prefix = grammar_data(grammar, shape.prefix);
    uint32_t count = term_count(&grammar->terms, shape.prefix, term);
    for (uint32_t i = 0; i <= count; i++)
        if ((i < count ? prefix[i] : shape.item) == NEVER) shape.most = smaller(shape.most, i);
    if (shape.is_unique) shape.most = smaller(shape.most, grammar_count(grammar, shape.item));
    if (shape.least > shape.most) return NEVER;
    term bracket = grammar_text(grammar, "]", DONE);
    struct array_rules rules = {shape, grammar_text(grammar, ",", grammar_space(grammar, DONE)),
                                grammar_space(grammar, bracket), bracket,
                                any_byte_of(grammar, ",] \n")};
    struct array array = {terms_add_data(&grammar->terms, &rules, sizeof rules), NOTHING_USED, 0};
    return grammar_text(grammar, "[",
                        grammar_space(grammar, grammar_add(grammar, TERM_ARRAY, false, array)));
}

static term next_item(struct grammar *grammar, const struct array_rules *rules,
                      struct array array) {
    const struct array_shape *shape = &rules->shape;
    if (array.count == shape->most) return NEVER;
    bool is_in_prefix = array.count < term_count(&grammar->terms, shape->prefix, term);
    term item = is_in_prefix ? ((const term *)grammar_data(grammar, shape->prefix))[array.count]
                             : shape->item;
    array.count +=
        is_in_prefix || array.count == 0 || array.count < shape->least || shape->most != UNBOUNDED;
    term rest = grammar_add(grammar, TERM_ARRAY, false, array);
    if (!shape->is_unique) return grammar_then(grammar, item, rest);
    return distinct_term(grammar, (struct distinct_value){DISTINCT_ITEM, item, array.used,
                                                          rules->ending, DONE, rest});
}

term array_step(struct grammar *grammar, term from, symbol next) {
    const struct array *array = grammar_data(grammar, from);
    const struct array_rules *rules = grammar_data(grammar, array->rules);
    term close = array->count > 0 ? rules->close : rules->close_empty, more;
    if (array->count == 0)
        more = grammar_step(grammar, next_item(grammar, rules, *array), next);
    else if ((more = grammar_step(grammar, rules->comma, next)) != NEVER)
        more = grammar_then(grammar, more, next_item(grammar, rules, *array));
    if (array->count < rules->shape.least) return more;
    return grammar_either(grammar, more, grammar_step(grammar, close, next));
}

/* ---- Objects ---- */

/* Sets of declared members are bits, in the order of `names`. */
struct object_rules {
    struct object_syntax syntax;
    term names; /* each means its value */
    term required, others, ending;
    uint32_t least, most;
};

struct progress {
    term rules, unwritten;
    term used; /* the keys that no other member may have */
    uint32_t count, other_count, missing_count;
};

struct object_syntax json_object_syntax(struct grammar *grammar) {
    term quote = grammar_text(grammar, "\"", DONE), brace = grammar_text(grammar, "}", DONE);
    return (struct object_syntax){.open = grammar_text(grammar, "{", grammar_space(grammar, DONE)),
                                  .first_member = quote,
                                  .next_member =
                                      grammar_text(grammar, ",", grammar_space(grammar, quote)),
                                  .close = grammar_space(grammar, brace),
                                  .close_empty = brace,
                                  .after_key = '"',
                                  .is_json = true};
}

term json_member_value(struct grammar *grammar, term value) {
    return grammar_text(grammar, "\":", grammar_space(grammar, value));
}

/* The members of `set` that are also in `mask`, unless that is NEVER, but for `dropped`. */
static term fewer_members(struct terms *terms, term set, term mask, size_t dropped) {
    size_t count = term_count(terms, set, uint64_t);
    uint64_t *words = malloc((count + 1) * sizeof *words);
    terms_require(terms, words, OUT_OF_MEMORY);
    if (!words) return NEVER;
    const uint64_t *given = term_data(terms, set), *kept = term_data(terms, mask ? mask : set);
    for (size_t i = 0; i < count; i++) words[i] = given[i] & kept[i];
    if (dropped / 64 < count) words[dropped / 64] &= ~((uint64_t)1 << dropped % 64);
    term fewer = terms_add_data(terms, words, count * sizeof *words);
    free(words);
    return fewer;
}

static void add_other_members(struct grammar *grammar, const struct object_rules *rules,
                              struct progress progress) {
    const struct other_members *others = grammar_data(grammar, rules->others);
    size_t count = term_count(&grammar->terms, rules->others, struct other_members);
    progress.count++;
    progress.other_count++;
    struct distinct_value key = {.kind =
                                     rules->syntax.is_json ? DISTINCT_JSON_KEY : DISTINCT_BARE_KEY,
                                 .used = progress.used,
                                 .ending = rules->ending};
    for (size_t i = 0; i < count; i++) {
        key.container = grammar_add(grammar, OBJECT_PROGRESS, false, progress);
        key.value = others[i].keys;
        key.next = others[i].value;
        grammar_add_way(grammar, distinct_term(grammar, key));
    }
}

static term rest_of_object(struct grammar *grammar, struct progress progress) {
    if (grammar->terms.trouble) return NEVER;
    const struct object_rules *rules = grammar_data(grammar, progress.rules);
    const struct object_syntax *syntax = &rules->syntax;
    bool has_room = progress.count + progress.missing_count < rules->most;
    term allowed =
        has_room ? progress.unwritten
                 : fewer_members(&grammar->terms, progress.unwritten, rules->required, SIZE_MAX);
    size_t first = grammar->ways.count;
    grammar_add_way(grammar, keys_term(grammar, rules->names, allowed,
                                       grammar_add(grammar, OBJECT_PROGRESS, false, progress),
                                       syntax->is_json));
    if (has_room && (progress.missing_count == 0 || progress.other_count < MOST_OTHERS_FIRST))
        add_other_members(grammar, rules, progress);
    term more = grammar_then(grammar, progress.count ? syntax->next_member : syntax->first_member,
                             grammar_join_ways(grammar, first));
    if (progress.missing_count > 0 || progress.count < rules->least) return more;
    return grammar_either(grammar, more, progress.count ? syntax->close : syntax->close_empty);
}

uint8_t object_after_key(const struct grammar *grammar, term progress) {
    term rules = ((const struct progress *)grammar_data(grammar, progress))->rules;
    return ((const struct object_rules *)grammar_data(grammar, rules))->syntax.after_key;
}

term object_step_past_name(struct grammar *grammar, term before, size_t index, symbol next) {
    struct progress progress = *(const struct progress *)grammar_data(grammar, before);
    const struct object_rules *rules = grammar_data(grammar, progress.rules);
    if ((uint8_t)next != rules->syntax.after_key) return NEVER;
    const struct listed_name *names = grammar_data(grammar, rules->names);
    const uint64_t *required = grammar_data(grammar, rules->required);
    progress.unwritten = fewer_members(&grammar->terms, progress.unwritten, NEVER, index);
    progress.missing_count -= required[index / 64] >> index % 64 & 1;
    progress.count++;
    return grammar_then(grammar, grammar_step(grammar, names[index].meaning, next),
                        rest_of_object(grammar, progress));
}

/* Fills in what depends on the declared members, and gives how many may be written. */
static size_t declare_members(struct grammar *grammar, const struct object_members *members,
                              struct object_rules *rules, struct progress *progress) {
    struct terms *terms = &grammar->terms;
    name_list names = {0};
    for (size_t i = 0; i < members->declared.count; i++) {
        const struct declared_member *member = &members->declared.items[i];
        size_t length = strlen(member->key);
        if (member->value != NEVER) names_add(grammar, &names, member->key, length, i);
        if (members->others.count > 0)
            progress->used = used_with_key(grammar, progress->used, member->key, length);
    }
    names_table(grammar, &names);
    size_t words = names.count / 64 + 1;
    uint64_t *all = calloc(2 * words, sizeof *all), *required = all ? all + words : NULL;
    for (size_t i = 0; all && i < names.count; i++) {
        const struct declared_member *member = &members->declared.items[names.items[i].meaning];
        names.items[i].meaning = member->value;
        all[i / 64] |= (uint64_t)1 << i % 64;
        required[i / 64] |= (uint64_t)member->is_required << i % 64;
        progress->missing_count += member->is_required;
    }
    if (terms_require(terms, all, OUT_OF_MEMORY)) {
        rules->names = names_table(grammar, &names);
        rules->required = terms_add_data(terms, required, words * sizeof *all);
        progress->unwritten = terms_add_data(terms, all, words * sizeof *all);
    }
    free(all);
    free(names.items);
    return names.count;
}

term object_term(struct grammar *grammar, struct object_syntax syntax,
                 const struct object_members *members) {
    for (size_t i = 0; i < members->declared.count; i++)
        if (members->declared.items[i].is_required && members->declared.items[i].value == NEVER)
            return NEVER;
    struct object_rules rules = {
        syntax, .ending = grammar_text(grammar, (char[]){(char)syntax.after_key, '\0'}, DONE),
        .least = members->least, .most = members->most};
    struct progress progress = {.used = NOTHING_USED};
    uint64_t possible = declare_members(grammar, members, &rules, &progress);
    for (size_t i = 0; i < members->others.count; i++)
        possible += grammar_count(grammar, members->others.items[i].keys);
    if (rules.least > rules.most || rules.least > possible || progress.missing_count > rules.most)
        return NEVER;
    rules.others = terms_add_data(&grammar->terms, members->others.items,
                                  members->others.count * sizeof *members->others.items);
    progress.rules = terms_add_data(&grammar->terms, &rules, sizeof rules);
    return grammar_then(grammar, syntax.open, rest_of_object(grammar, progress));
}

void object_members_free(struct object_members *members) {
    free(members->declared.items);
    free(members->others.items);
}

term container_with_used(struct grammar *grammar, term container, term used) {
    if (grammar_kind(grammar, container) == TERM_ARRAY) {
        struct array array = *(const struct array *)grammar_data(grammar, container);
        array.used = used;
        return grammar_add(grammar, TERM_ARRAY, false, array);
    }
    struct progress progress = *(const struct progress *)grammar_data(grammar, container);
    progress.used = used;
    return rest_of_object(grammar, progress);
}
