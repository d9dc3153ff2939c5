#include "runtime/text/grammar/automaton.h"

#include <stdlib.h>

/* Table entries that cost a unit of work. */
enum { ENTRIES_A_UNIT = 8 };

static void *allocate_zeros(struct terms *scratch, size_t count, size_t size) {
    if (!terms_spend(scratch, count / ENTRIES_A_UNIT)) return NULL;
    void *zeros = calloc(count + 1, size);
    terms_require(scratch, zeros, OUT_OF_MEMORY);
    return zeros;
}

/* ---- Alphabets ---- */

void alphabet_start(struct alphabet *alphabet, struct terms *scratch) {
    static const uint32_t fixed[] = {0, 1, FIRST_SURROGATE, LAST_SURROGATE + 1};
    number_list *starts = &alphabet->starts;
    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) terms_push(scratch, starts, fixed[i]);
    if (!terms_spend(scratch, starts->count)) return;
    starts->count = sort_distinct(starts->items, starts->count);
    while (starts->items[starts->count - 1] > LAST_CODE) starts->count--;
    for (size_t i = 0; i < starts->count; i++) {
        uint32_t code = starts->items[i];
        bool is_barred = code == 0 || (code >= FIRST_SURROGATE && code <= LAST_SURROGATE);
        terms_push(scratch, &alphabet->classes, is_barred ? NO_CLASS : 0);
    }
    terms_push(scratch, &alphabet->examples, 1);
}

void alphabet_split(struct alphabet *alphabet, uint32_t (*label)(const void *user, uint32_t code),
                    const void *user, size_t labels, struct terms *scratch) {
    terms_spend(scratch, alphabet->starts.count);
    uint32_t *counted = allocate_zeros(scratch, alphabet->examples.count * labels, sizeof *counted);
    if (!counted) return;
    alphabet->examples.count = 0;
    for (size_t i = 0; i < alphabet->starts.count; i++) {
        uint32_t code = alphabet->starts.items[i], *class = &alphabet->classes.items[i];
        if (*class == NO_CLASS) continue;
        uint32_t *part = &counted[*class * labels + label(user, code)];
        if (*part == 0 && terms_push(scratch, &alphabet->examples, code))
            *part = alphabet->examples.count;
        *class = *part - 1;
    }
    free(counted);
}

void alphabet_finish(struct alphabet *alphabet) {
    size_t kept = 0;
    for (size_t i = 0; i < alphabet->classes.count; i++) {
        if (kept > 0 && alphabet->classes.items[i] == alphabet->classes.items[kept - 1]) continue;
        alphabet->starts.items[kept] = alphabet->starts.items[i];
        alphabet->classes.items[kept++] = alphabet->classes.items[i];
    }
    alphabet->starts.count = alphabet->classes.count = kept;
}

size_t alphabet_interval(const struct alphabet *alphabet, uint32_t code) {
    size_t low = 0, high = alphabet->starts.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(alphabet->starts.items[middle] <= code ? &low : &high) = middle;
    }
    return low;
}

struct code_range alphabet_range(const struct alphabet *alphabet, size_t interval) {
    const uint32_t *start = &alphabet->starts.items[interval];
    return (struct code_range){*start,
                               interval + 1 < alphabet->starts.count ? start[1] - 1 : LAST_CODE};
}

static uint32_t class_of(const void *alphabet, uint32_t code) {
    return ((const struct alphabet *)alphabet)->classes.items[alphabet_interval(alphabet, code)];
}

/* ---- Automata ---- */

/* Searches breadth first, backward from the states that accept. */
static void find_shortest(struct automaton *automaton, struct terms *scratch) {
    size_t states = automaton->shortest.count, edges = automaton->next.count, queued = 0;
    uint32_t *queue = allocate_zeros(scratch, 2 * states + edges, sizeof *queue);
    if (!queue) return;
    /* Lists the edges into each state, counting them from 1. */
    uint32_t *last_edges = queue + states, *earlier_edges = last_edges + states;
    uint32_t *shortest = automaton->shortest.items;
    for (size_t edge = 0; edge < edges; edge++) {
        earlier_edges[edge] = last_edges[automaton->next.items[edge]];
        last_edges[automaton->next.items[edge]] = edge + 1;
    }
    for (size_t state = 0; state < states; state++)
        if (shortest[state] == 0) queue[queued++] = state;
    for (size_t i = 0; i < queued; i++)
        for (uint32_t edge = last_edges[queue[i]]; edge; edge = earlier_edges[edge - 1]) {
            size_t from = (edge - 1) / automaton->alphabet.examples.count;
            if (shortest[from] != UNBOUNDED) continue;
            shortest[from] = shortest[queue[i]] + 1;
            queue[queued++] = from;
        }
    free(queue);
}

static uint32_t number_state(number_list *states, term state, struct terms *scratch) {
    term known = terms_add(scratch, EXPLORED_STATE, false, &state, sizeof state);
    if (!term_entry(scratch, known)->note && terms_push(scratch, states, state))
        term_set_note(scratch, known, states->count);
    return term_entry(scratch, known)->note - 1;
}

void automaton_explore(struct automaton *automaton, struct explorer explorer, term start,
                       struct terms *scratch) {
    const number_list *examples = &automaton->alphabet.examples;
    number_list states = {0};
    number_state(&states, start, scratch);
    for (size_t i = 0; i < states.count && !scratch->trouble; i++) {
        term state = states.items[i];
        uint32_t shortest = explorer.accepts(explorer.user, state) ? 0 : UNBOUNDED;
        terms_push(scratch, &automaton->shortest, shortest);
        for (size_t class = 0; class < examples->count; class ++) {
            term next = explorer.step(explorer.user, state, examples->items[class]);
            uint32_t number = number_state(&states, next, scratch);
            terms_push(scratch, &automaton->next, number);
        }
    }
    free(states.items);
    find_shortest(automaton, scratch);
}

void automaton_of_any(struct automaton *automaton, struct terms *scratch) {
    alphabet_start(&automaton->alphabet, scratch);
    terms_push(scratch, &automaton->next, 0);
    terms_push(scratch, &automaton->shortest, 0);
}

struct product {
    const struct automaton *automata[2];
    bool other_has;
    struct terms *scratch;
};

static term product_step(void *user, term state, uint32_t example) {
    const struct product *product = user;
    const uint32_t *states = term_data(product->scratch, state);
    uint32_t next[2];
    terms_spend(product->scratch, 3);
    for (int i = 0; i < 2; i++) {
        const struct automaton *automaton = product->automata[i];
        next[i] = automaton_next(automaton, states[i], class_of(&automaton->alphabet, example));
        if (automaton->shortest.items[next[i]] == UNBOUNDED && (i == 0 || product->other_has))
            return NEVER;
    }
    return state == NEVER ? NEVER : terms_add_data(product->scratch, next, sizeof next);
}

static bool product_accepts(void *user, term state) {
    const struct product *product = user;
    const uint32_t *states = term_data(product->scratch, state);
    return state != NEVER && product->automata[0]->shortest.items[states[0]] == 0 &&
           (product->automata[1]->shortest.items[states[1]] == 0) == product->other_has;
}

void automaton_of_both(struct automaton *automaton, const struct automaton *one,
                       const struct automaton *other, bool other_has, struct terms *scratch) {
    static const uint32_t starts[2];
    struct product product = {{one, other}, other_has, scratch};
    const struct alphabet *alphabets[] = {&one->alphabet, &other->alphabet};
    for (int i = 0; i < 2; i++)
        for (size_t k = 0; k < alphabets[i]->starts.count; k++)
            terms_push(scratch, &automaton->alphabet.starts, alphabets[i]->starts.items[k]);
    alphabet_start(&automaton->alphabet, scratch);
    for (int i = 0; i < 2; i++)
        alphabet_split(&automaton->alphabet, class_of, alphabets[i], alphabets[i]->examples.count,
                       scratch);
    alphabet_finish(&automaton->alphabet);
    automaton_explore(automaton, (struct explorer){product_step, product_accepts, &product},
                      terms_add_data(scratch, starts, sizeof starts), scratch);
}

void automaton_free(struct automaton *automaton) {
    free(automaton->alphabet.starts.items);
    free(automaton->alphabet.classes.items);
    free(automaton->alphabet.examples.items);
    free(automaton->next.items);
    free(automaton->shortest.items);
}

bool automaton_accepts(const struct automaton *automaton, const char *text, size_t length) {
    uint32_t state = 0, code;
    reading partial = 0;
    for (size_t i = 0; i < length; i++) {
        if (!character_read(&partial, text[i], false, &code)) return false;
        if (partial) continue;
        uint32_t class = class_of(&automaton->alphabet, code);
        if (class == NO_CLASS) return false;
        state = automaton_next(automaton, state, class);
    }
    return automaton->shortest.items[state] == 0;
}

/* ---- Languages ---- */

bool language_may_complete(const struct language *language, uint32_t state, uint32_t length) {
    const number_list *shortest = &language->automaton.shortest;
    if (length < language->least) return language->completes[length * shortest->count + state];
    return length <= language->most && shortest->items[state] != UNBOUNDED &&
           shortest->items[state] <= language->most - length;
}

void language_prepare(struct language *language, struct terms *scratch) {
    const struct automaton *automaton = &language->automaton;
    size_t states = automaton->shortest.count, classes = automaton->alphabet.examples.count;
    terms_spend(scratch, language->least * automaton->next.count / ENTRIES_A_UNIT);
    language->completes = allocate_zeros(scratch, language->least * states, sizeof(bool));
    for (size_t length = language->completes ? language->least : 0; length-- > 0;)
        for (size_t state = 0; state < states; state++) {
            bool *completes = &language->completes[length * states + state];
            for (size_t class = 0; class < classes && !*completes; class ++)
                *completes = language_may_complete(
                    language, automaton_next(automaton, state, class), length + 1);
        }
}
