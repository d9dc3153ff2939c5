#include "runtime/drafting/lookup.h"

enum {
    SHORTEST_MATCH = 2,
    LONGEST_MATCH = 32, /* more says nothing new */
    REACH = 1 << 16,    /* tokens, whose search takes some tens of microseconds */
};

/* By the least length of match. */
static const struct {
    uint32_t matched;
    float confidence;
} grades[] = {{20, 0.92F}, {10, 0.85F}, {6, 0.75F},
              {4, 0.62F},  {3, 0.45F},  {SHORTEST_MATCH, 0.32F}};

static float confidence_after(uint32_t matched) {
    size_t grade = 0;
    while (matched < grades[grade].matched) grade++;
    return grades[grade].confidence;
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

void lookup_propose(const ds4p_token *text, uint32_t length, struct draft *draft) {
    uint32_t matched, from = find_match(text, length, &matched);
    if (matched < SHORTEST_MATCH) return;
    /* A match that runs into the end is a loop. */
    for (uint32_t i = 0; i < draft->most; i++)
        draft_add(draft, text[from + i % (length - from)], confidence_after(matched + i));
}
