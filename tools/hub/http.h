/* GET requests to a repository's hub. A failure is not printed: the caller may have a way round. */
#pragma once

#include "tools/hub/repository.h"

enum { CAUSE_BYTES = 512 };
#define UNSTATED UINT64_MAX

/* What one command has learnt of the hub. Set the first two, and zero the rest. */
struct client {
    const struct repository *repository;
    bool is_hurried; /* a cached model can run instead, so trouble is not waited out */
    bool has_answered, drops_token;
    uint64_t longest_range; /* zero until it has refused to send a file to its end */
};

/* Why a request failed. */
struct trouble {
    char cause[CAUSE_BYTES]; /* a clause */
    const char *advice;      /* sentences */
    bool may_pass;
    double wait_seconds; /* as the hub asks, or zero */
};

struct http_request {
    const char *target;   /* what follows the endpoint, already escaped */
    uint64_t from, count; /* the bytes wanted; a count of zero is all the rest */
    double deadline;      /* by clock_seconds(), or zero */
    /* Given the body piece by piece; false gives up. A server may ignore `from` and start at 0. */
    bool (*on_bytes)(void *user, uint64_t offset, const char *bytes, size_t length);
    void *user;

    /* Results. */
    uint64_t file_bytes; /* of the whole that the body is from, or UNSTATED; set for on_bytes */
    long status;         /* zero if there was no answer */
    char next_query[PATH_MAX]; /* the query string of the next page, or empty */
    struct trouble trouble;
};

/* Follows redirects. The token goes to the endpoint's host alone, until that refuses it. */
enum outcome http_get(struct client *client, struct http_request *request);

/* Escapes all but the slashes, letters, digits and - . _ ~ of a path. False if it does not fit. */
bool http_escape_path(const char *path, char escaped[PATH_MAX]);
