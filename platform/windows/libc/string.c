char *strsep(char **text, const char *separators) {
    char *word = *text, *end = word ? strpbrk(word, separators) : NULL;
    if (end) *end++ = '\0';
    *text = end;
    return word;
}

char *strcasestr(const char *text, const char *wanted) {
    for (size_t length = strlen(wanted); strncasecmp(text, wanted, length) != 0; text++)
        if (!*text) return NULL;
    return (char *)text;
}

void *memmem(const void *bytes, size_t length, const void *wanted, size_t wanted_length) {
    if (wanted_length == 0) return (void *)bytes;
    if (wanted_length > length) return NULL;
    const char *end = (const char *)bytes + (length - wanted_length) + 1;
    for (const char *at = bytes; (at = memchr(at, *(const char *)wanted, end - at)); at++)
        if (memcmp(at, wanted, wanted_length) == 0) return (void *)at;
    return NULL;
}
