/* GET requests to a repository's hub. They print nothing, since the caller may have a way round. */
#pragma once

#include "tools/hub/repository.h"

enum { PROBLEM_BYTES = 512 };

struct http_request {
    const char *target; /* what follows the endpoint, already escaped */
    uint64_t from;      /* the first byte wanted */
    /* Given the body piece by piece; false gives up. A server may ignore `from` and start at 0. */
    bool (*on_bytes)(void *user, uint64_t offset, const char *bytes, size_t length);
    void *user;

    /* Results. */
    char next_query[PATH_MAX];   /* the query string of the next page, or empty */
    char problem[PROBLEM_BYTES]; /* the cause and the way out, as sentences */
    bool worth_retrying;
};

/* Follows redirects. The token goes to the endpoint's host alone. */
enum outcome http_get(const struct repository *repository, struct http_request *request);

/* Escapes all but the slashes, letters, digits and - . _ ~ of a path. False if it does not fit. */
bool http_escape_path(const char *path, char escaped[PATH_MAX]);
