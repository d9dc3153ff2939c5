/* One repository of the hub: where it is, and where its copy is. */
#pragma once

#include "tools/io/files.h"

enum { REPOSITORY_NAME_BYTES = 200, TOKEN_BYTES = 2048 };

struct repository {
    char name[REPOSITORY_NAME_BYTES]; /* OWNER/NAME */
    char endpoint[PATH_MAX];          /* without a final slash */
    char token[TOKEN_BYTES];          /* empty for none */
    char cache[PATH_MAX];             /* of all repositories */
    char folder[PATH_MAX], locks[PATH_MAX];
    const char *offline; /* the variable that forbids the network, or NULL */
    bool avoids_symlinks;

    /* In seconds. */
    double patience; /* what the pauses between fruitless attempts may add up to */
    double stall;    /* a silence that ends an attempt */
    double hurry;    /* what the hub may delay a model that is cached */
};

/* From the first `length` bytes of `name`, and the environment. */
enum outcome repository_locate(struct repository *repository, const char *name, size_t length);
