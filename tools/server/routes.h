/* The table of routes. */
#pragma once

#include "tools/server/api/exchange.h"
#include "tools/server/api/queries.h"
#include "tools/server/documents.h"

/* It has a document to GET, or else takes a POST: a query, or a request to generate. */
struct route {
    const char *path; /* a final * stands for anything */
    document_maker *document;
    query_answerer *query;
    const struct protocol *protocol; /* which gives a query's errors their shape too */
    bool needs_no_key;
    bool never_waits; /* for the model to load, and so may not use it */
};

/* A path may start with /v1 or not, whichever the table has. NULL if there is no such route. */
const struct route *route_find(const char *path, const struct offer *offer);
const struct protocol *route_protocol(const struct route *route, const struct request *request);
