#include "platform/linux/facts.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

FILE *fact_open(const char *folder, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return NULL;
    return fopen(path, "re");
}

bool fact_text(const char *folder, const char *name, const char *label, char text[FACT_BYTES]) {
    FILE *file = fact_open(folder, name);
    if (!file) return false;
    char line[FACT_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, label, strlen(label));
    fclose(file);
    if (!found) return false;
    const char *value = line + strlen(label);
    value += strspn(value, " \t\"");
    snprintf(text, FACT_BYTES, "%.*s", (int)strcspn(value, "\"\n"), value);
    return true;
}

int fact_numbers(const char *folder, const char *name, const char *label, uint64_t *numbers,
                 int count) {
    char line[FACT_BYTES];
    bool found = fact_text(folder, name, label, line);
    int read = 0;
    for (char *text = line; found && read < count; read++) {
        text += strspn(text, " \t");
        if (*text < '0' || *text > '9') break;
        numbers[read] = strtoull(text, &text, 0);
    }
    return read;
}

uint64_t fact_number(const char *folder, const char *name, const char *label, uint64_t otherwise) {
    uint64_t number;
    return fact_numbers(folder, name, label, &number, 1) ? number : otherwise;
}

glob_t fact_find(const char *root, const char *pattern) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}
