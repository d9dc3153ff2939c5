#include "runtime/drafting/lookup.h"

enum {
    SHORTEST_MATCH = 2,
    LONGEST_MATCH = 32, /* more says nothing new */
    REACH = 1 << 16,    /* tokens, whose search takes some tens of microseconds */
};

/* A grade holds the matches from its length on. Its first chance counts as a few observations. */
static const struct grade {
    uint32_t length;
    float chance;
} grades[LOOKUP_GRADES] = {
    {SHORTEST_MATCH, 0.3F}, {3, 0.45F}, {4, 0.6F}, {6, 0.75F}, {10, 0.85F}, {20, 0.92F}};
static const float FIRST_WEIGHT = 4, KEEP = 0.98F;

static uint32_t grade_of(uint32_t length) {
    uint32_t grade = LOOKUP_GRADES - 1;
    while (grade > 0 && length < grades[grade].length) grade--;
    return grade;
}

/* Returns where the longest earlier match of the text's end ends; the latest wins a tie. */
static uint32_t find_match(const ds4p_token *text, uint32_t length, uint32_t *matched) {
    uint32_t best = 0, first = length > REACH ? length - REACH : 1;
    *matched = 0;
    for (uint32_t end = length - 1; end > first && *matched < LONGEST_MATCH; end--) {
        if (text[end - 1] != text[length - 1]) continue;
        uint32_t same = 1;
        while (same < LONGEST_MATCH && same < end &&
               text[end - 1 - same] == text[length - 1 - same])
            same++;
        if (same <= *matched) continue;
        *matched = same;
        best = end;
    }
    return best;
}

static void propose(struct drafter *drafter, const ds4p_token *text, uint32_t length,
                    struct draft *draft) {
    struct lookup *lookup = (struct lookup *)drafter;
    uint32_t from = find_match(text, length, &lookup->matched);
    draft->count = lookup->matched < SHORTEST_MATCH ? 0 : MOST_DRAFTS;
    for (uint32_t i = 0; i < draft->count; i++) {
        /* A match that runs into the end is a loop. */
        draft->tokens[i] = text[from + i % (length - from)];
        uint32_t grade = grade_of(lookup->matched + i);
        struct lookup_score score = lookup->scores[grade];
        draft->chances[i] =
            (score.right + FIRST_WEIGHT * grades[grade].chance) / (score.all + FIRST_WEIGHT);
    }
}

static void learn(struct drafter *drafter, uint32_t index, bool was_right) {
    struct lookup *lookup = (struct lookup *)drafter;
    struct lookup_score *score = &lookup->scores[grade_of(lookup->matched + index)];
    score->right = score->right * KEEP + (float)was_right;
    score->all = score->all * KEEP + 1;
}

void lookup_init(struct lookup *lookup) {
    *lookup = (struct lookup){.drafter = {propose, learn}};
}
