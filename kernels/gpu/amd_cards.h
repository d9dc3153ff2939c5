/* What is known of AMD's cards from their architecture's name. */
#pragma once

#include <string.h>

/* `words` are separated by spaces. A feature, as in gfx942:xnack-, is no part of a word. */
static inline bool lists_word(const char *words, const char *word) {
    for (const char *at = words; *word && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && strchr(" :", at[strlen(word)])) return true;
    return false;
}

/* Before ROCm 6.1, HIP calls these discrete. */
static inline bool is_apu(const char *architecture) {
    return lists_word("gfx902 gfx909 gfx90c gfx1013 gfx1033 gfx1035 gfx1036 gfx1103 gfx1150 "
                      "gfx1151 gfx1152 gfx1153",
                      architecture);
}

static inline bool has_code_for(const char *targets, const char *architecture) {
    static const struct {
        const char *prefix, *target;
    } families[] = {{"gfx90", "gfx9-generic"},     {"gfx94", "gfx9-4-generic"},
                    {"gfx95", "gfx9-4-generic"},   {"gfx101", "gfx10-1-generic"},
                    {"gfx103", "gfx10-3-generic"}, {"gfx11", "gfx11-generic"},
                    {"gfx12", "gfx12-generic"}};
    for (auto family : families)
        if (strncmp(architecture, family.prefix, strlen(family.prefix)) == 0 &&
            lists_word(targets, family.target))
            return true;
    return lists_word(targets, architecture);
}
