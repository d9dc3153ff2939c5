#include "tools/cli/spelling.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { LONGEST = 40 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Insertions, deletions, substitutions and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b) {
    size_t rows = strlen(a), columns = strlen(b), cost[LONGEST + 1][LONGEST + 1];
    if (rows > LONGEST || columns > LONGEST) return SIZE_MAX;
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1,
                               cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = smaller(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[rows][columns];
}

void spelling_consider(struct spelling *spelling, const char *name) {
    const char *typed = spelling->word + strspn(spelling->word, "-");
    const char *meant = name + strspn(name, "-");
    size_t length = strlen(typed);
    bool is_prefix = length >= 3 && strncmp(typed, meant, length) == 0;
    size_t distance = is_prefix ? 1 : edit_distance(typed, meant);
    if (distance > length / 3 || (spelling->best && distance >= spelling->distance)) return;
    spelling->best = name;
    spelling->distance = distance;
}

int word_index(const char *word, const char *words) {
    for (int index = 0; *words; index++) {
        size_t length = strcspn(words, "|");
        if (length == strlen(word) && memcmp(words, word, length) == 0) return index;
        words += length + (words[length] == '|');
    }
    return -1;
}
