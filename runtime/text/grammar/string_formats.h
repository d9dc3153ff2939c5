/* The values of `format` that are enforced. Validators differ over the rarer forms that the RFCs
 * allow, such as leap seconds and quoted mailboxes, so each pattern leaves those out. */
#pragma once

#include <stdint.h>

struct string_format {
    const char *name, *pattern;
    uint32_t most; /* characters; zero for any number */
};

/* NULL for a format that is only an annotation. */
const struct string_format *find_string_format(const char *name);
