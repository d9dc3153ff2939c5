#include "runtime/text/tokenizer/unicode.h"
#include "base/list.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    FIRST_MARK_LEAD_BYTE = 0xcc, /* NFC changes nothing below U+0300 */
    MAX_DECOMPOSITION = 4,
    /* A vowel that utf8proc takes for an empty final consonant, and drops after a syllable. */
    HANGUL_O_YAE = 0x11a7,
};

typedef LIST(utf8proc_int32_t) character_list;

size_t utf8_character_length(const char *text, size_t length) {
    if ((unsigned char)text[0] < 0x80) return 1;
    utf8proc_int32_t character;
    utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)text, length, &character);
    return bytes > 0 ? bytes : 0;
}

static bool decompose(const char *text, size_t length, character_list *characters) {
    for (size_t at = 0; at < length;) {
        utf8proc_int32_t character;
        at += utf8proc_iterate((const uint8_t *)text + at, length - at, &character);
        if (!list_reserve(characters, MAX_DECOMPOSITION)) return false;
        characters->count +=
            utf8proc_decompose_char(character, characters->items + characters->count,
                                    MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    }
    return true;
}

static int combining_class(utf8proc_int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

struct mark {
    int class;
    utf8proc_int32_t character;
    size_t position;
};

static int compare_marks(const void *left_pointer, const void *right_pointer) {
    const struct mark *left = left_pointer, *right = right_pointer;
    if (left->class != right->class) return left->class - right->class;
    return (left->position > right->position) - (left->position < right->position);
}

static bool sort_marks(utf8proc_int32_t *characters, size_t count) {
    struct mark *marks = calloc(count, sizeof *marks);
    if (!marks) return false;
    for (size_t i = 0; i < count; i++)
        marks[i] = (struct mark){combining_class(characters[i]), characters[i], i};
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++) characters[i] = marks[i].character;
    free(marks);
    return true;
}

/* utf8proc would do this with a bubble sort, which a long run of marks stalls. */
static bool order_marks(character_list *characters) {
    for (size_t start = 0, end; start < characters->count; start = end + 1) {
        end = start;
        while (end < characters->count && combining_class(characters->items[end]) != 0) end++;
        if (end - start > 1 && !sort_marks(characters->items + start, end - start)) return false;
    }
    return true;
}

/* Overwrites the characters with their composed UTF-8, and returns its length. */
static size_t compose_in_place(character_list *characters) {
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the options are flags. */
    const utf8proc_option_t nfc = UTF8PROC_COMPOSE | UTF8PROC_STABLE;
    utf8proc_int32_t *items = characters->items;
    size_t length = 0;
    for (size_t start = 0, end; start < characters->count; start = end) {
        end = start + 1;
        while (end < characters->count && items[end] != HANGUL_O_YAE) end++;
        utf8proc_ssize_t count = utf8proc_normalize_utf32(items + start, end - start, nfc);
        for (utf8proc_ssize_t i = 0; i < count; i++)
            length += utf8proc_encode_char(items[start + i], (uint8_t *)items + length);
    }
    return length;
}

bool utf8_compose(const char *text, size_t length, char **composed, size_t *composed_length) {
    *composed = NULL;
    size_t plain = 0;
    while (plain < length && (unsigned char)text[plain] < FIRST_MARK_LEAD_BYTE) plain++;
    if (plain == length) return true;

    character_list characters = {0};
    if (!decompose(text, length, &characters) || !order_marks(&characters)) {
        free(characters.items);
        return false;
    }
    *composed_length = compose_in_place(&characters);
    *composed = (char *)characters.items;
    return true;
}
