#include "tools/hub/head_names.h"

#include "tools/hub/listing.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const struct {
    const char *word;
    enum head_kind kind;
} KINDS[] = {{"dspark", HEAD_DSPARK},
             {"mtp", HEAD_MTP},
             {"dflash", HEAD_FOREIGN},
             {"eagle3", HEAD_FOREIGN},
             {"draft", HEAD_FOREIGN}};

/* These say how a file was made, and not of what. */
static const char *const FORM_WORDS[] = {"q[0-9]*", "iq[0-9]*", "*f[p13][2468]*",
                                         "ud",      "support",  "gguf",
                                         "imatrix", "of",       "0[0-9][0-9][0-9][0-9]"};
static const char DATE[] = "[0-9][0-9][0-9][0-9]";

struct word {
    char text[64];
};

/* Moves `at` past the next word. A version is one: V4 is not V4.1. */
static bool take_word(const char **at, struct word *word) {
    *at += strspn(*at, "-./");
    size_t length = strcspn(*at, "-./");
    while (length > 0 && isdigit((unsigned char)(*at)[length - 1]) && (*at)[length] == '.' &&
           isdigit((unsigned char)(*at)[length + 1]))
        length += 1 + strcspn(*at + length + 1, "-./");
    snprintf(word->text, sizeof word->text, "%.*s", (int)length, *at);
    *at += length;
    return length > 0;
}

static bool is_like(const char *pattern, const struct word *word) {
    return fnmatch(pattern, word->text, FNM_CASEFOLD) == 0;
}

static bool has_word(const char *name, const struct word *wanted) {
    for (struct word word; take_word(&name, &word);)
        if (strcasecmp(word.text, wanted->text) == 0) return true;
    return false;
}

enum head_kind head_kind_of(const char *path, bool is_slight) {
    const char *name = path_name(path);
    is_slight |= path_has_word(name, "support");
    for (size_t i = 0; i < COUNT(KINDS); i++) {
        size_t length = strlen(KINDS[i].word);
        bool starts = strncasecmp(name, KINDS[i].word, length) == 0 && strchr("-_.", name[length]);
        if (starts || (is_slight && path_has_word(path, KINDS[i].word))) return KINDS[i].kind;
    }
    return HEAD_NONE;
}

static bool tells_of_the_model(const struct word *word) {
    for (size_t i = 0; i < COUNT(KINDS); i++)
        if (is_like(KINDS[i].word, word)) return false;
    for (size_t i = 0; i < COUNT(FORM_WORDS); i++)
        if (is_like(FORM_WORDS[i], word)) return false;
    return true;
}

/* A model's name says more than its head's, of how it was quantised. But a date in either names a
 * release, and the head of one does not suit another. */
unsigned head_likeness(const char *head_path, const char *model_path) {
    const char *head = path_name(head_path), *model = path_name(model_path);
    struct word word;
    for (const char *at = model; take_word(&at, &word);)
        if (is_like(DATE, &word) && !has_word(head, &word)) return 0;
    unsigned shared = 0;
    for (const char *at = head; take_word(&at, &word);) {
        if (!tells_of_the_model(&word)) continue;
        if (!has_word(model, &word)) return 0;
        shared++;
    }
    return shared;
}
