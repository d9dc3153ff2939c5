#include "runtime/text/chat/parameter_end.h"

/* What follows a mark is read twice. Once that has cost so many times the reply's length, marks
 * stand at once. */
enum { MOST_RESCANS = 8, FREE_RESCAN = 1 << 16, MOST_CLOSERS = 4 };

enum sequel_kind {
    THEN_PROSE,
    THEN_PARAMETER,
    THEN_CLOSERS, /* of the call, and then prose */
    THEN_CALL,
    THEN_END
};

struct sequel {
    enum sequel_kind kind;
    bool is_native;   /* its markup is spelled as this call's */
    bool is_expected; /* the parameter is one that the call still lacks */
    bool closes_one, closes_all;
    bool has_head; /* the next call is written in tags */
};

/* A keyed call has one tag around it, and that is a plain one. */
static bool is_keyed_wrapper(const struct parameter_search *search, struct tag tag) {
    return search->dialect == DIALECT_KEYED && tag.kind == TAG_CALLS &&
           tag.dialect == DIALECT_PLAIN;
}

static bool is_native(const struct parameter_search *search, struct tag tag) {
    return !tag.is_misspelt && (tag.dialect == search->dialect || is_keyed_wrapper(search, tag));
}

static bool is_expected(const struct parameter_search *search, const char *text, struct tag tag) {
    struct name key = name_at(text, tag.name);
    return !json_object_get(search->given, key.text) &&
           (json_object_size(search->properties) == 0 ||
            json_object_get(search->properties, key.text));
}

static struct sequel read_sequel(const struct parameter_search *search, struct scanner scanner) {
    scan_space(&scanner);
    struct scanner ahead = scanner;
    struct tag tag = scan_tag(&ahead, search->rules);
    if (tag_opens(tag, TAG_PARAMETER)) {
        struct sequel sequel = {.is_native = is_native(search, tag) &&
                                             tag.has_equals == search->opening.has_equals,
                                .is_expected = is_expected(search, scanner.text, tag)};
        if (sequel.is_native || sequel.is_expected) sequel.kind = THEN_PARAMETER;
        return sequel;
    }
    struct sequel sequel = {0};
    for (int i = 0; i < MOST_CLOSERS && tag.closes && tag.kind != TAG_PARAMETER; i++) {
        scan_space(&ahead);
        if (tag_closes_call(tag)) scanner = ahead;
        sequel.is_native |= is_native(search, tag);
        sequel.closes_one |= tag.kind == TAG_CALL || is_keyed_wrapper(search, tag);
        sequel.closes_all |= tag.kind == TAG_CALLS;
        tag = scan_tag(&ahead, search->rules);
    }
    struct call_lead lead = {.is_opened = !sequel.closes_all};
    if (scan_peek(&scanner) == END_OF_TEXT)
        sequel.kind = THEN_END;
    else if (scan_call_lead(&scanner, search->rules, &lead) && lead.has_tag)
        sequel.kind = THEN_CALL;
    else if (sequel.closes_one || sequel.closes_all)
        sequel.kind = THEN_CLOSERS;
    sequel.has_head = lead.head.kind == TAG_CALL;
    return sequel;
}

static size_t before_line_break(const struct parameter_search *search, const char *text,
                                size_t end) {
    return end - (end > search->start && text[end - 1] == '\n');
}

static struct parameter_end end_without_tag(const struct parameter_search *search,
                                            const char *text) {
    return (struct parameter_end){before_line_break(search, text, search->at), search->at, false};
}

/* The next four take the tag at `search->at`, and tell whether the mark now stands. They change
 * nothing if the scanner starves. */

static bool take_closer(struct parameter_search *search, struct tag tag,
                        const struct scanner *after) {
    bool is_own = is_native(search, tag) && tag.kind == TAG_PARAMETER;
    bool may_be_quoted =
        search->nested > 0 ||
        (search->quotes_call && tag.dialect != search->dialect && search->dialect == DIALECT_KEYED);
    if (is_starved(after) || (!is_own && may_be_quoted)) return false;
    struct sequel sequel = read_sequel(search, *after);
    /* Whether the call counts is for its reader to say. */
    if (is_starved(after) && after->ending == REPLY_CUT && sequel.closes_one && is_own) {
        *after->is_starved = false;
        sequel.kind = THEN_END;
    }
    if (is_starved(after)) return false;
    bool is_nested = search->nested > 0;
    search->nested -= is_nested;
    if (sequel.kind == THEN_PROSE || !(is_own || sequel.is_native || sequel.kind == THEN_END))
        return false;
    struct parameter_end here = {
        search->is_padded ? before_line_break(search, after->text, search->at) : search->at,
        after->at, !is_nested && is_own && sequel.closes_all};
    if (!is_nested) {
        search->mark = here;
        return sequel.kind != THEN_CLOSERS;
    }
    if (!search->mark.next && (sequel.kind != THEN_PARAMETER || sequel.is_expected))
        search->mark = here;
    return sequel.kind == THEN_CALL && search->nested == 0 && !search->quotes_call;
}

static bool take_call_closer(struct parameter_search *search, const struct scanner *before) {
    if (search->nested > 0 || search->quotes_call || search->mark.next) return false;
    struct sequel sequel = read_sequel(search, *before);
    if (is_starved(before)) return false;
    bool is_last = sequel.kind == THEN_END || (sequel.kind == THEN_CALL && sequel.has_head);
    if (is_last || (sequel.closes_one && sequel.closes_all))
        search->mark = end_without_tag(search, before->text);
    return is_last;
}

static bool may_start_markup(const struct parameter_search *search, const char *text) {
    return !search->mark.next && (search->dialect != DIALECT_PLAIN || text[search->at - 1] == '\n');
}

static bool take_parameter(struct parameter_search *search, struct tag tag,
                           const struct scanner *after) {
    if (is_starved(after) || !is_native(search, tag)) return false;
    if (tag_opens(tag, TAG_PARAMETER) && tag.has_equals == search->opening.has_equals &&
        search->nested == 0 && may_start_markup(search, after->text) &&
        is_expected(search, after->text, tag))
        search->mark = end_without_tag(search, after->text);
    search->nested++;
    return false;
}

static bool take_call(struct parameter_search *search, struct scanner scanner) {
    struct call_lead lead = {0};
    bool is_call = scan_call_lead(&scanner, search->rules, &lead);
    if (is_starved(&scanner)) return false;
    if (is_call && search->mark.closes_call) return true;
    /* Qwen's calls end in the very tag that ends a keyed one. */
    bool may_seem_own = is_native(search, lead.head) ||
                        (search->dialect == DIALECT_KEYED && lead.head.dialect == DIALECT_PLAIN);
    if (lead.head.kind != TAG_CALL || !may_seem_own) return false;
    if (is_call && may_start_markup(search, scanner.text))
        search->mark = end_without_tag(search, scanner.text);
    search->quotes_call = true;
    return false;
}

static bool take_tag(struct parameter_search *search, const struct scanner *before) {
    struct scanner after = *before;
    struct tag tag = scan_tag(&after, search->rules);
    if (tag.kind == TAG_NONE) return false;
    if (!tag.closes)
        return tag.kind == TAG_PARAMETER ? take_parameter(search, tag, &after)
                                         : tag.kind != TAG_OTHER && take_call(search, *before);
    /* Models also close it with its key, as in </path>. */
    if (tag.kind == TAG_PARAMETER ||
        (tag.kind == TAG_OTHER &&
         span_is(after.text, tag.word, name_at(after.text, search->opening.name).text)))
        return take_closer(search, tag, &after);
    return is_native(search, tag) && take_call_closer(search, before);
}

static bool let_mark_stand(struct parameter_search *search) {
    if (search->at > search->mark.next) *search->rescanned += search->at - search->mark.next;
    return true;
}

bool parameter_find_end(struct parameter_search *search, struct scanner scanner) {
    for (const char *bracket;
         (bracket = memchr(scanner.text + search->at, '<', scanner.end - search->at));
         search->at++) {
        scanner.at = search->at = bracket - scanner.text;
        if (take_tag(search, &scanner)) return let_mark_stand(search);
        if (is_starved(&scanner)) break;
        if (search->mark.next &&
            *search->rescanned > MOST_RESCANS * search->mark.next + FREE_RESCAN)
            return true;
    }
    if (!is_starved(&scanner)) search->at = scanner.end;
    /* In a reply that was cut, the tag that would have shown a mark wrong may never have come. */
    if (scanner.ending == REPLY_GOES_ON ||
        (scanner.ending == REPLY_CUT && !search->mark.closes_call))
        return false;
    *scanner.is_starved = false;
    if (!search->mark.next) search->mark = end_without_tag(search, scanner.text);
    return let_mark_stand(search);
}

size_t parameter_certain_end(const struct parameter_search *search, const char *text) {
    return search->mark.next ? search->mark.value_end : before_line_break(search, text, search->at);
}
