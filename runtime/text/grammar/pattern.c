/* PCRE2 does the matching. Its DFA matcher can stop after any character, with all that it knows in
 * a workspace, and go on from there later (pcre2partial(3)). This file tries each class of
 * character on each workspace that turns up, and so tabulates the pattern once, before any token is
 * sampled.
 *
 * A run      is one part of the pattern, stopped: NEVER if it has failed, and DONE if it has
 * matched. An attempt is a run of the pattern itself, with runs of the lookaheads that it has
 * assumed to hold. PCRE2 cannot stop inside a lookahead, which is why each is run by itself. A
 * state    is the attempts that are under way, with the characters that a lookbehind may ask for.
 *            It is DONE once an attempt has succeeded. */
#include "runtime/text/grammar/pattern.h"

#include "runtime/text/grammar/pattern_syntax.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define END_OF_TEXT UINT32_MAX

enum { MATCH_CALLOUT = 255, MOST_BEHIND = 8, UTF8_BYTES = 4, LAST_CASED = 0x1ffff };
enum { MOST_SEARCHED = 0x42000 };
enum { KNOWN_STEP = FIRST_FREE_KIND };

/* A workspace is a header, whose second number counts the paths, and then a list of paths. A path
 * is a place in the pattern, a count of rounds, and a number that our patterns never use. PCRE2
 * needs room for two lists, and takes time by the square of their length.
 *
 * That layout is not public, so check_workspace() tries it before each pattern. */
enum { HEADER = 2, PATH = 3, FEWEST_PATHS = 16, MOST_PATHS = 2048, SPARE = 8 };

static const char unknown_workspace[] =
    "which the installed PCRE2 cannot match piece by piece, as its versions 10.37 to 10.47 can";

struct path {
    int place, rounds;
};

struct run {
    uint32_t part;
    struct path paths[MOST_PATHS]; /* none before the first character */
};

struct behind {
    uint32_t count, is_cut; /* whether the text starts earlier than these */
    uint32_t codes[MOST_BEHIND];
};

struct question {
    term run, behind;
    uint32_t code;
    uint32_t assumed; /* the lookaheads that hold here, as bits */
};

struct answer {
    term run;
    uint32_t asked; /* the lookaheads that it came to */
};

struct tabulator {
    struct pattern_syntax syntax;
    struct terms *scratch;
    const char *complaint;
    pcre2_code *parts[MOST_PARTS];
    term starts[MOST_PARTS];
    uint32_t most_behind;
    size_t longest_atom; /* PCRE2 goes through a class range by range */
    bool is_anchored;

    pcre2_compile_context *dialect;
    pcre2_match_context *callouts;
    pcre2_match_data *match;
    int workspace[HEADER + 2 * PATH * MOST_PATHS + SPARE];
    struct run run;
    struct question question; /* what PCRE2 is working on */
    struct answer answer;
    number_list state, attempt; /* being put together */
};

static pcre2_code *compile(struct tabulator *tabulator, const char *before, const char *text,
                           size_t length, const char *after) {
    char *whole;
    if (!terms_spend(tabulator->scratch, 64 + length) ||
        !terms_require(
            tabulator->scratch,
            asprintf(&whole, "%s%.*s%s", before, (int)length, length ? text : "", after) >= 0,
            OUT_OF_MEMORY))
        return NULL;
    uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                       PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE |
                       (tabulator->syntax.ignores_case ? PCRE2_CASELESS : 0);
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, options, &problem,
                                     &offset, tabulator->dialect);
    free(whole);
    if (!code) tabulator->complaint = "which PCRE2 cannot compile";
    return code;
}

static pcre2_code *compile_term(struct tabulator *tabulator, const char *before, term text,
                                const char *after) {
    const char *bytes = term_data(tabulator->scratch, text);
    return compile(tabulator, before, bytes, strlen(bytes), after);
}

/* The last item keeps a run that has matched partial until its next step reports that. */
static pcre2_code *compile_part(struct tabulator *tabulator, const char *text, size_t length) {
    return compile(tabulator, "(?:", text, length, ")(?C255)[^]");
}

static uint32_t pattern_fact(const pcre2_code *code, uint32_t what) {
    uint32_t fact = 0;
    pcre2_pattern_info(code, what, &fact);
    return fact;
}

static void compile_parts(struct tabulator *tabulator) {
    for (uint32_t i = 0; i < tabulator->syntax.part_count; i++) {
        const struct pattern_part *part = &tabulator->syntax.parts[i];
        pcre2_code *code = tabulator->parts[i] =
            compile_part(tabulator, part->text.items, part->text.count);
        if (!code) return;
        uint32_t behind = pattern_fact(code, PCRE2_INFO_MAXLOOKBEHIND);
        if (behind > tabulator->most_behind) tabulator->most_behind = behind;
        tabulator->starts[i] = terms_add_data(tabulator->scratch, &i, sizeof i);
    }
    tabulator->is_anchored =
        pattern_fact(tabulator->parts[0], PCRE2_INFO_ALLOPTIONS) & PCRE2_ANCHORED;
    if (tabulator->most_behind > MOST_BEHIND)
        tabulator->complaint = "which looks behind by more than 8 characters";
}

/* ---- Classes of characters ---- */

/* Cuts wherever a property starts or stops holding, by a search through all characters. */
static void cut_at_property(struct tabulator *tabulator, term property, const uint8_t *all,
                            size_t length, number_list *cuts) {
    pcre2_code *sides[] = {compile_term(tabulator, "[", property, "]*+"),
                           compile_term(tabulator, "[^", property, "]*+")};
    bool may_search = sides[0] && sides[1] && terms_spend(tabulator->scratch, length / 16);
    for (size_t at = 0, side = 0; may_search && at < length; side ^= 1) {
        utf8proc_int32_t code;
        utf8proc_iterate(all + at, -1, &code);
        int result = pcre2_match(sides[side], all, length, at, PCRE2_ANCHORED | PCRE2_NO_UTF_CHECK,
                                 tabulator->match, NULL);
        may_search = terms_require(tabulator->scratch, result >= 0, OUT_OF_MEMORY) &&
                     terms_push(tabulator->scratch, cuts, code);
        at = pcre2_get_ovector_pointer(tabulator->match)[1];
    }
    pcre2_code_free(sides[0]);
    pcre2_code_free(sides[1]);
}

/* Past the first four planes, characters are alike but for plane 14's tags and each plane's end. */
static int next_to_search(int code) {
    if (code + 1 == FIRST_SURROGATE) return LAST_SURROGATE + 1;
    bool starts_blank = code >= 0x40000 && (code & 0xffff) == (code >> 16 == 14 ? 0x1000 : 0);
    return starts_blank ? code | 0xfffe : code + 1;
}

static void cut_at_properties(struct tabulator *tabulator, number_list *cuts) {
    const number_list *properties = &tabulator->syntax.properties;
    if (properties->count == 0 || !terms_spend(tabulator->scratch, MOST_SEARCHED / 8)) return;
    uint8_t *all = malloc((size_t)UTF8_BYTES * MOST_SEARCHED);
    size_t length = 0;
    if (!terms_require(tabulator->scratch, all, OUT_OF_MEMORY)) return;
    for (int code = 1; code <= LAST_CODE; code = next_to_search(code))
        length += utf8proc_encode_char(code, all + length);
    for (size_t i = 0; i < properties->count; i++)
        cut_at_property(tabulator, properties->items[i], all, length, cuts);
    free(all);
}

struct atom {
    const pcre2_code *code;
    pcre2_match_data *match;
    struct terms *scratch;
};

static uint32_t is_in_atom(const void *user, uint32_t code) {
    const struct atom *atom = user;
    uint8_t bytes[UTF8_BYTES];
    int result = pcre2_match(atom->code, bytes, utf8proc_encode_char((int)code, bytes), 0,
                             PCRE2_ANCHORED | PCRE2_NO_UTF_CHECK, atom->match, NULL);
    terms_require(atom->scratch, result >= PCRE2_ERROR_NOMATCH, OUT_OF_MEMORY);
    return result >= 0;
}

/* Two characters are of one class if no atom tells them apart. */
static void find_classes(struct tabulator *tabulator, struct alphabet *alphabet) {
    struct terms *scratch = tabulator->scratch;
    struct pattern_syntax *syntax = &tabulator->syntax;
    alphabet->starts = syntax->cuts;
    syntax->cuts = (number_list){0};
    for (int code = 0; code <= 0x80; code++) terms_push(scratch, &alphabet->starts, code);
    for (int code = 0x80; syntax->ignores_case && code <= LAST_CASED; code++)
        if (utf8proc_toupper(code) != code || utf8proc_tolower(code) != code) {
            terms_push(scratch, &alphabet->starts, code);
            terms_push(scratch, &alphabet->starts, code + 1);
        }
    if (syntax->ignores_case) terms_spend(scratch, LAST_CASED / 4);
    cut_at_properties(tabulator, &alphabet->starts);
    alphabet_start(alphabet, scratch);
    for (size_t i = 0; i < syntax->atoms.count; i++) {
        pcre2_code *code = compile_term(tabulator, "", syntax->atoms.items[i], "");
        if (!code) return;
        size_t length = term_entry(scratch, syntax->atoms.items[i])->size;
        if (length > tabulator->longest_atom) tabulator->longest_atom = length;
        terms_spend(scratch, alphabet->starts.count * length / 64);
        alphabet_split(alphabet, is_in_atom, &(struct atom){code, tabulator->match, scratch}, 2,
                       scratch);
        pcre2_code_free(code);
    }
    alphabet_finish(alphabet);
}

/* ---- Runs ---- */

/* Zero lets a path go on. One that is already past the character will call again in its next step.
 */
static int on_callout(pcre2_callout_block *callout, void *user) {
    struct tabulator *tabulator = user;
    if (callout->current_position == callout->subject_length &&
        tabulator->question.code != END_OF_TEXT)
        return 0;
    if (callout->callout_number == MATCH_CALLOUT) {
        tabulator->answer.run = DONE;
        return 1;
    }
    tabulator->answer.asked |= 1u << callout->callout_number;
    return !(tabulator->question.assumed >> callout->callout_number & 1);
}

static int compare_paths(const void *left, const void *right) {
    return memcmp(left, right, sizeof(struct path));
}

static size_t load_run(struct tabulator *tabulator, term id) {
    const struct term_entry *entry = term_entry(tabulator->scratch, id);
    size_t count = (entry->size - offsetof(struct run, paths)) / sizeof(struct path);
    memcpy(&tabulator->run, entry->data, entry->size);
    tabulator->workspace[0] = 0;
    tabulator->workspace[1] = (int)count;
    for (size_t i = 0; i < count; i++) {
        struct path path = tabulator->run.paths[i];
        memcpy(tabulator->workspace + HEADER + PATH * i, (int[PATH]){path.place, path.rounds},
               sizeof(int[PATH]));
    }
    return count;
}

/* Sorts the paths, so that runs which mean the same are equal. */
static term save_run(struct tabulator *tabulator) {
    const int *workspace = tabulator->workspace;
    struct path *paths = tabulator->run.paths;
    size_t count = workspace[1], kept = 1, size = 0;
    pcre2_pattern_info(tabulator->parts[tabulator->run.part], PCRE2_INFO_SIZE, &size);
    bool is_sound = workspace[0] == 0 && count >= 1 && count <= MOST_PATHS;
    for (size_t i = 0; is_sound && i < count; i++) {
        paths[i] = (struct path){workspace[HEADER + PATH * i], workspace[HEADER + PATH * i + 1]};
        is_sound = paths[i].place > 0 && (size_t)paths[i].place < size && paths[i].rounds >= 0;
    }
    if (!is_sound) {
        tabulator->complaint = unknown_workspace;
        return NEVER;
    }
    qsort(paths, count, sizeof *paths, compare_paths);
    for (size_t i = 1; i < count; i++)
        if (compare_paths(&paths[i], &paths[kept - 1]) != 0) paths[kept++] = paths[i];
    return terms_add_data(tabulator->scratch, &tabulator->run,
                          offsetof(struct run, paths) + kept * sizeof *paths);
}

static int match_one_more(struct tabulator *tabulator, size_t room) {
    struct question question = tabulator->question;
    const struct behind *behind = term_data(tabulator->scratch, question.behind);
    uint8_t text[(MOST_BEHIND + 1) * UTF8_BYTES];
    size_t start = 0, count = load_run(tabulator, question.run);
    if (count > room) return PCRE2_ERROR_DFA_WSSIZE;
    for (size_t i = 0; i < behind->count; i++)
        start += utf8proc_encode_char((int)behind->codes[i], text + start);
    bool has_ended = question.code == END_OF_TEXT;
    size_t length =
        start + (has_ended ? 0 : utf8proc_encode_char((int)question.code, text + start));
    uint32_t options = PCRE2_ANCHORED | PCRE2_NO_UTF_CHECK | (count > 0 ? PCRE2_DFA_RESTART : 0) |
                       (behind->is_cut ? PCRE2_NOTBOL : 0) | (has_ended ? 0 : PCRE2_PARTIAL_HARD);
    tabulator->answer = (struct answer){NEVER, 0};
    return pcre2_dfa_match(tabulator->parts[tabulator->run.part], text, length, start, options,
                           tabulator->match, tabulator->callouts, tabulator->workspace,
                           HEADER + room * 2 * PATH + SPARE);
}

/* The workspace grows only as needed, since its size is what bounds the work. */
static struct answer ask_pcre2(struct tabulator *tabulator, struct question question) {
    int result = PCRE2_ERROR_DFA_WSSIZE;
    terms_spend(tabulator->scratch, tabulator->longest_atom / 64);
    tabulator->question = question;
    for (size_t room = FEWEST_PATHS; result == PCRE2_ERROR_DFA_WSSIZE && room <= MOST_PATHS &&
                                     terms_spend(tabulator->scratch, room / 2 + room * room / 256);
         room *= 2)
        result = match_one_more(tabulator, room);
    if (result == PCRE2_ERROR_PARTIAL && tabulator->answer.run != DONE)
        tabulator->answer.run = save_run(tabulator);
    if (result == PCRE2_ERROR_DFA_BADRESTART)
        tabulator->complaint = unknown_workspace;
    else
        terms_require(tabulator->scratch, result >= PCRE2_ERROR_PARTIAL, TOO_MUCH_WORK);
    return tabulator->answer;
}

/* Follows texts whose results are known. They need the count of paths, and each one's place and
 * rounds, to be where we take them from. */
static void check_workspace(struct tabulator *tabulator) {
    static const char probe[] = "[ab]{3}$|[a][c]$|[ab][a]{3}$";
    static const struct {
        const char *text;
        bool matches;
    } known[] = {{"aba", true}, {"ac", true},    {"baaa", true},  {"aa", false},
                 {"bc", false}, {"abab", false}, {"aaaaa", false}};
    if (!(tabulator->parts[0] = compile_part(tabulator, probe, strlen(probe)))) return;
    term behind = terms_add_data(tabulator->scratch, &(struct behind){0}, sizeof(struct behind));
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        term run = terms_add_data(tabulator->scratch, &(uint32_t){0}, sizeof(uint32_t));
        for (const char *at = known[i].text; run != NEVER && run != DONE; at += *at != '\0') {
            struct question question = {run, behind, *at ? (uint32_t)*at : END_OF_TEXT, 0};
            run = ask_pcre2(tabulator, question).run;
        }
        if ((run == DONE) != known[i].matches) tabulator->complaint = unknown_workspace;
    }
    pcre2_code_free(tabulator->parts[0]);
    tabulator->parts[0] = NULL;
}

static struct answer run_step(struct tabulator *tabulator, struct question question) {
    struct terms *scratch = tabulator->scratch;
    if (question.run == DONE) return (struct answer){DONE, 0};
    term known = terms_add(scratch, KNOWN_STEP, false, &question, sizeof question);
    if (known != NEVER && !term_entry(scratch, known)->note) {
        struct answer answer = ask_pcre2(tabulator, question);
        term_set_note(scratch, known, terms_add_data(scratch, &answer, sizeof answer));
    }
    return *(const struct answer *)term_data(scratch, term_entry(scratch, known)->note);
}

/* ---- Attempts and states ---- */

/* Takes a lookahead's run one step on, into the attempt being made. False if it has gone wrong. */
static bool keep_assumption(struct tabulator *tabulator, term run, struct question question) {
    uint32_t part = *(const uint32_t *)term_data(tabulator->scratch, run);
    term next = run_step(tabulator, (struct question){run, question.behind, question.code, 0}).run;
    if (next == NEVER || next == DONE)
        return (next == NEVER) == tabulator->syntax.parts[part].is_negative;
    return terms_push(tabulator->scratch, &tabulator->attempt, next);
}

/* `before` is the attempt as it was, or NEVER for a new one. */
static void add_attempt(struct tabulator *tabulator, term before, term run,
                        struct question question) {
    struct terms *scratch = tabulator->scratch;
    number_list *attempt = &tabulator->attempt;
    const term *runs = term_data(scratch, before);
    attempt->count = 0;
    if (run == NEVER || !terms_push(scratch, attempt, run)) return;
    for (size_t i = 1; i < term_count(scratch, before, term); i++)
        if (!keep_assumption(tabulator, runs[i], question)) return;
    for (size_t part = 1; part < tabulator->syntax.part_count; part++)
        if (question.assumed >> part & 1 &&
            !keep_assumption(tabulator, tabulator->starts[part], question))
            return;
    size_t count = 1 + sort_distinct(attempt->items + 1, attempt->count - 1);
    term added = run == DONE && count == 1
                     ? DONE
                     : terms_add_data(scratch, attempt->items, count * sizeof(term));
    terms_push(scratch, &tabulator->state, added);
}

/* Tries each set of the lookaheads that the run comes to, but for those `settled`. A set is worth
 * assuming only if it takes the run further than `without_last`. */
static void attempt_step(struct tabulator *tabulator, term attempt, struct question question,
                         uint32_t settled, term without_last) {
    struct answer answer = run_step(tabulator, question);
    if (answer.run != without_last) add_attempt(tabulator, attempt, answer.run, question);
    for (uint32_t open; (open = answer.asked & ~settled);) {
        struct question bolder = question;
        bolder.assumed |= open & -open;
        settled |= open & -open;
        attempt_step(tabulator, attempt, bolder, settled, answer.run);
    }
}

/* Whether attempt `one` succeeds whenever `other` does: it is as far, and has assumed less. */
static bool covers(const struct terms *scratch, term one, term other) {
    const term *ones = term_data(scratch, one), *others = term_data(scratch, other);
    size_t count = term_count(scratch, one, term), found = 1;
    if (one == other || ones[0] != others[0]) return false;
    for (size_t i = 1; i < term_count(scratch, other, term) && found < count; i++)
        found += ones[found] == others[i];
    return found == count;
}

static size_t drop_covered(struct terms *scratch, term *attempts, size_t count) {
    terms_spend(scratch, count * count / 16);
    for (size_t i = count; i-- > 0 && !scratch->trouble;)
        for (size_t k = 0; k < count; k++) {
            if (!covers(scratch, attempts[k], attempts[i])) continue;
            memmove(attempts + i, attempts + i + 1, (--count - i) * sizeof *attempts);
            break;
        }
    return count;
}

static term look_behind(struct tabulator *tabulator, term before, uint32_t code) {
    struct behind behind = *(const struct behind *)term_data(tabulator->scratch, before);
    if (behind.count == tabulator->most_behind) {
        behind.is_cut = true;
        if (behind.count > 0)
            memmove(behind.codes, behind.codes + 1, --behind.count * sizeof *behind.codes);
    }
    if (tabulator->most_behind > 0) behind.codes[behind.count++] = code;
    return terms_add_data(tabulator->scratch, &behind, sizeof behind);
}

static term state_step(void *user, term before, uint32_t code) {
    struct tabulator *tabulator = user;
    struct terms *scratch = tabulator->scratch;
    if (before == NEVER || before == DONE) return before;
    const term *parts = term_data(scratch, before);
    const struct behind *behind = term_data(scratch, parts[0]);
    number_list *state = &tabulator->state;
    state->count = 0;
    if (!terms_push(scratch, state, NEVER)) return NEVER;
    struct question question = {tabulator->starts[0], parts[0], code, 0};
    if (!tabulator->is_anchored || (behind->count == 0 && !behind->is_cut))
        attempt_step(tabulator, NEVER, question, 0, NEVER);
    for (size_t i = 1; i < term_count(scratch, before, term); i++) {
        question.run = *(const term *)term_data(scratch, parts[i]);
        attempt_step(tabulator, parts[i], question, 0, NEVER);
    }
    size_t attempts = sort_distinct(state->items + 1, state->count - 1);
    if (attempts > 0 && state->items[1] == DONE) return DONE;
    if (code == END_OF_TEXT || (attempts == 0 && tabulator->is_anchored)) return NEVER;
    if (tabulator->syntax.part_count > 1)
        attempts = drop_covered(scratch, state->items + 1, attempts);
    state->items[0] = look_behind(tabulator, parts[0], code);
    return terms_add_data(scratch, state->items, (1 + attempts) * sizeof(term));
}

static bool state_accepts(void *user, term state) {
    return state_step(user, state, END_OF_TEXT) == DONE;
}

static void tabulate(struct tabulator *tabulator, struct automaton *automaton) {
    struct terms *scratch = tabulator->scratch;
    tabulator->dialect = pcre2_compile_context_create(NULL);
    tabulator->callouts = pcre2_match_context_create(NULL);
    tabulator->match = pcre2_match_data_create(1, NULL);
    if (!terms_require(scratch, tabulator->dialect && tabulator->callouts && tabulator->match,
                       OUT_OF_MEMORY))
        return;
    pcre2_set_compile_extra_options(tabulator->dialect, PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    pcre2_set_callout(tabulator->callouts, on_callout, tabulator);
    check_workspace(tabulator);
    if (!tabulator->complaint) compile_parts(tabulator);
    if (!tabulator->complaint) find_classes(tabulator, &automaton->alphabet);
    if (tabulator->complaint) return;
    term behind = terms_add_data(scratch, &(struct behind){0}, sizeof(struct behind));
    automaton_explore(automaton, (struct explorer){state_step, state_accepts, tabulator},
                      terms_add_data(scratch, &behind, sizeof behind), scratch);
}

const char *automaton_of_pattern(struct automaton *automaton, const char *pattern, size_t length,
                                 struct terms *scratch) {
    struct tabulator *tabulator = calloc(1, sizeof *tabulator);
    terms_require(scratch, tabulator, OUT_OF_MEMORY);
    if (!tabulator) return NULL;
    tabulator->scratch = scratch;
    tabulator->complaint = pattern_syntax_read(pattern, length, &tabulator->syntax, scratch);
    if (!tabulator->complaint) tabulate(tabulator, automaton);
    const char *complaint = tabulator->complaint;
    for (size_t i = 0; i < MOST_PARTS; i++) pcre2_code_free(tabulator->parts[i]);
    pcre2_compile_context_free(tabulator->dialect);
    pcre2_match_context_free(tabulator->callouts);
    pcre2_match_data_free(tabulator->match);
    pattern_syntax_free(&tabulator->syntax);
    free(tabulator->state.items);
    free(tabulator->attempt.items);
    free(tabulator);
    return complaint;
}
