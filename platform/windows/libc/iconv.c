#include "platform/windows/libc/win32.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>

enum { SURROGATE_BITS = 10, PLANE = 0x10000 };

static const struct unit_form {
    const char *name;
    size_t bytes;
    bool is_big_endian;
} forms[] = {
    {"UTF-16LE", 2, false}, {"UTF-16BE", 2, true}, {"UTF-32LE", 4, false}, {"UTF-32BE", 4, true}};

iconv_t iconv_open(const char *to, const char *from) {
    for (size_t i = 0; i < ARRAYSIZE(forms); i++)
        if (strcmp(to, "UTF-8") == 0 && strcmp(from, forms[i].name) == 0) return &forms[i];
    errno = EINVAL;
    return (iconv_t)-1;
}

int iconv_close(iconv_t form) {
    (void)form;
    return 0;
}

static uint32_t unit_at(iconv_t form, const char *bytes) {
    uint32_t unit = 0;
    for (size_t i = 0; i < form->bytes; i++)
        unit = unit << 8 | (unsigned char)bytes[form->is_big_endian ? i : form->bytes - 1 - i];
    return unit;
}

/* Gives 0 or an errno. */
static int convert_one(iconv_t form, char **from, size_t *left, char **to, size_t *room) {
    if (*left < form->bytes) return EINVAL;
    uint32_t first = unit_at(form, *from);
    wchar_t units[2] = {(wchar_t)first};
    size_t taken = form->bytes;
    if (first > 0x10FFFF) return EILSEQ;
    if (first >= PLANE) {
        units[0] = HIGH_SURROGATE_START + ((first - PLANE) >> SURROGATE_BITS);
        units[1] = LOW_SURROGATE_START + first % (1 << SURROGATE_BITS);
    } else if (form->bytes == sizeof *units && IS_HIGH_SURROGATE(first)) {
        if (*left < (taken = sizeof units)) return EINVAL;
        units[1] = (wchar_t)unit_at(form, *from + form->bytes);
    }
    char text[4];
    size_t length = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units, units[1] ? 2 : 1,
                                        text, sizeof text, NULL, NULL);
    if (length == 0) return EILSEQ;
    if (length > *room) return E2BIG;
    *to = mempcpy(*to, text, length);
    *room -= length;
    *from += taken;
    *left -= taken;
    return 0;
}

size_t iconv(iconv_t form, char **from, size_t *left, char **to, size_t *room) {
    while (*left > 0)
        if ((errno = convert_one(form, from, left, to, room))) return (size_t)-1;
    return 0;
}
