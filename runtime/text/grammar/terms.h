/* A store of immutable values in which each is kept once, so that equal values have equal ids. It
 * also counts work: every loop that a schema can lengthen spends from its allowance. */
#pragma once

#include "base/list.h"

/* The lowest bit of an id is given by whoever adds the value. A grammar sets it where the text may
 * end. */
typedef uint32_t term;

/* Every store starts with these, which hold no bytes. grammar.h says what they mean there. */
enum { NEVER = 0, DONE = 1, UNSURE = 2 };

enum { PLAIN_DATA = 0 }; /* other kinds are the user's */
enum { MOST_TERM_BYTES = 256 << 20 };

enum trouble { NO_TROUBLE, OUT_OF_MEMORY, TOO_LARGE, TOO_MUCH_WORK, TOO_DEEP };

struct term_entry {
    const void *data; /* never moves, and is followed by a NUL */
    uint32_t size, hash, chain, kind;
    uint32_t note; /* the user's; zero at first */
};

struct terms {
    LIST(struct term_entry) entries;
    uint32_t *buckets;
    size_t bucket_count;
    LIST(char *) chunks;
    char *free_space;
    size_t room, bytes;
    int64_t work_left;    /* a unit is about the cost of adding a small value */
    enum trouble trouble; /* sticks, and turns all that is added into NEVER */
};

/* False if memory ran out. Free it either way. */
bool terms_init(struct terms *terms, int64_t work);
void terms_free(struct terms *terms);

/* `data` must have no padding. */
term terms_add(struct terms *terms, uint32_t kind, bool low_bit, const void *data, size_t size);

static inline term terms_add_data(struct terms *terms, const void *data, size_t size) {
    return terms_add(terms, PLAIN_DATA, false, data, size);
}

/* The entry moves when a value is added. NEVER's data is enough zeros for any struct of ours. */
static inline struct term_entry *term_entry(const struct terms *terms, term id) {
    return &terms->entries.items[id >> 1];
}

static inline const void *term_data(const struct terms *terms, term id) {
    return term_entry(terms, id)->data;
}

#define term_count(terms, id, type) (term_entry(terms, id)->size / sizeof(type))

static inline void term_set_note(struct terms *terms, term id, uint32_t note) {
    if (id > UNSURE) term_entry(terms, id)->note = note;
}

/* These give false if there is any trouble, old or new. */
static inline bool terms_require(struct terms *terms, bool holds, enum trouble otherwise) {
    if (!holds && !terms->trouble) terms->trouble = otherwise;
    return !terms->trouble;
}

static inline bool terms_spend(struct terms *terms, size_t work) {
    return terms_require(terms, (terms->work_left -= (int64_t)work) >= 0, TOO_MUCH_WORK);
}

/* For a job of known size that must not fail because others have used up the work. */
static inline void terms_allow(struct terms *terms, size_t work) {
    if (terms->work_left < (int64_t)work) terms->work_left = (int64_t)work;
}

#define terms_push(terms, list, item) terms_require(terms, list_push(list, item), OUT_OF_MEMORY)

/* A moment to go back to, forgetting all that was added since. */
struct terms_mark {
    size_t entries, chunks, room, bytes;
    char *free_space;
};

struct terms_mark terms_mark(const struct terms *terms);
void terms_go_back(struct terms *terms, struct terms_mark mark);

/* Sorts the numbers and drops repeats. Gives how many are left. */
size_t sort_distinct(uint32_t *numbers, size_t count);
