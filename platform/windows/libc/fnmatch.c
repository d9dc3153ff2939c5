#include <ctype.h>
#include <fnmatch.h>
#include <stdbool.h>

static int folded(char character, int flags) {
    return flags & FNM_CASEFOLD ? tolower((unsigned char)character) : (unsigned char)character;
}

/* What follows the pattern's first element, or NULL if that does not match the character. */
static const char *match_one(const char *pattern, char character, int flags) {
    bool is_fenced = character == '/' && (flags & FNM_PATHNAME);
    int wanted = folded(character, flags);
    if (*pattern == '?') return is_fenced ? NULL : pattern + 1;
    bool negates = *pattern == '[' && (pattern[1] == '!' || pattern[1] == '^');
    const char *set = pattern + 1 + negates;
    const char *end = *pattern == '[' && *set ? strchr(set + 1, ']') : NULL;
    if (!end) {
        pattern += *pattern == '\\';
        return *pattern && folded(*pattern, flags) == wanted ? pattern + 1 : NULL;
    }
    bool is_member = false;
    for (const char *last; set < end; set = last + 1) {
        last = set[1] == '-' && set + 2 < end ? set + 2 : set;
        is_member |= folded(*set, flags) <= wanted && wanted <= folded(*last, flags);
    }
    return is_member != negates && !is_fenced ? end + 1 : NULL;
}

/* Only the latest star ever needs to take more. */
int fnmatch(const char *pattern, const char *text, int flags) {
    const char *after_star = NULL, *untaken = NULL;
    while (*text) {
        const char *next = *pattern == '*' ? NULL : match_one(pattern, *text, flags);
        if (*pattern == '*') {
            after_star = ++pattern;
            untaken = text;
        } else if (next) {
            pattern = next;
            text++;
        } else if (after_star && !(*untaken == '/' && (flags & FNM_PATHNAME))) {
            pattern = after_star;
            text = ++untaken;
        } else {
            return FNM_NOMATCH;
        }
    }
    return pattern[strspn(pattern, "*")] ? FNM_NOMATCH : 0;
}
