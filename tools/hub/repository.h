/* One repository of the hub: where it is, and where its copy is. */
#pragma once

#include "tools/io/files.h"

enum { REPOSITORY_NAME_BYTES = 200, TOKEN_BYTES = 2048 };

struct repository {
    char name[REPOSITORY_NAME_BYTES]; /* OWNER/NAME */
    char endpoint[PATH_MAX];          /* without a final slash */
    char token[TOKEN_BYTES];          /* empty for none */
    char folder[PATH_MAX], locks[PATH_MAX];
    bool offline;
};

/* From the first `length` bytes of `name`, and the HF_ environment variables. */
enum outcome repository_locate(struct repository *repository, const char *name, size_t length);
