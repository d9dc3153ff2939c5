#include "runtime/text/grammar/matcher.h"

#include "base/error.h"
#include "base/units.h"
#include "runtime/text/grammar/string_terms.h"

/* The terms that trials leave behind are worth keeping while they are few, for their steps. */
enum { ROUND_WORK = 6 << 20, MOST_KEPT_TERMS = 256 };

static void move_to(struct matcher *matcher, term rest) {
    matcher->rest = rest;
    matcher->head = grammar_head(matcher->grammar, rest);
    matcher->is_in_names = grammar_kind(matcher->grammar, matcher->head) == TERM_NAMES;
    size_t ways = term_count(&matcher->grammar->terms, matcher->head, term);
    bool is_wide =
        grammar_kind(matcher->grammar, matcher->head) == TERM_EITHER && ways >= MANY_WAYS;
    matcher->ways = grammar_data(matcher->grammar, matcher->head);
    matcher->way_count = is_wide ? ways : 0;
    matcher->witness = 0;
    matcher->before_trials = terms_mark(&matcher->grammar->terms);
}

void matcher_start(struct matcher *matcher, struct grammar *grammar, term start) {
    matcher->grammar = grammar;
    grammar->terms.work_left = ROUND_WORK;
    move_to(matcher, start);
}

bool matcher_allows(struct matcher *matcher, const char *bytes, size_t length, bool is_control) {
    struct grammar *grammar = matcher->grammar;
    symbol flags = is_control ? FROM_CONTROL : 0;
    bool is_listed;
    if (length == 0) return false;
    if (matcher->is_in_names && !is_control &&
        names_look_up(grammar, matcher->head, bytes, length, &is_listed))
        return is_listed;
    if (matcher->way_count > 0) {
        term way = matcher->ways[matcher->witness % matcher->way_count];
        way = grammar_follow(grammar, way, bytes, length, flags | ROUGHLY);
        if (way != NEVER && way != UNSURE) return true;
    }
    term reached = matcher->head;
    bool may_leave_head = false;
    for (size_t i = 0; i < length && reached != NEVER; i++) {
        may_leave_head |= may_end(reached);
        reached = grammar_step(grammar, reached, (uint8_t)bytes[i] | flags | ROUGHLY);
    }
    if (reached == NEVER && may_leave_head)
        reached = grammar_follow(grammar, matcher->rest, bytes, length, flags | ROUGHLY);
    if (reached == UNSURE) reached = grammar_follow(grammar, matcher->rest, bytes, length, flags);
    matcher->witness += reached != NEVER;
    return reached != NEVER;
}

bool matcher_take(struct matcher *matcher, const char *bytes, size_t length, bool is_control) {
    term rest = grammar_follow(matcher->grammar, matcher->rest, bytes, length,
                               is_control ? FROM_CONTROL : 0);
    if (length == 0 || rest == NEVER) return false;
    move_to(matcher, rest);
    return true;
}

ds4p_status matcher_settle(struct matcher *matcher, ds4p_error *error) {
    struct terms *terms = &matcher->grammar->terms;
    if (terms->entries.count > matcher->before_trials.entries + MOST_KEPT_TERMS) {
        terms_go_back(terms, matcher->before_trials);
        grammar_forget_steps(matcher->grammar);
    }
    terms->work_left = ROUND_WORK;
    switch (terms->trouble) {
    case NO_TROUBLE:
        return DS4P_OK;
    case OUT_OF_MEMORY:
        return fail_out_of_memory(error);
    case TOO_LARGE:
        return fail(error, DS4P_UNSUPPORTED,
                    "following the reply through its schema takes more than the limit of %s. Ask "
                    "for less, or simplify the schema.",
                    format_size(MOST_TERM_BYTES).text);
    case TOO_DEEP:
        return fail(error, DS4P_UNSUPPORTED,
                    "the reply nests values deeper than the limit for schemas, which is some "
                    "hundreds of levels. Bound the schema's recursion.");
    default:
        return fail(error, DS4P_UNSUPPORTED,
                    "the schema leaves so many alternatives open that one token takes more than "
                    "the limit of %d steps. Simplify its `anyOf`, `oneOf` or `uniqueItems`.",
                    ROUND_WORK);
    }
}
