/* What the server answers to GET. */
#pragma once

#include "tools/server/server.h"

struct document {
    unsigned status;
    const char *type;
    struct buffer body;
};

/* Takes the reference. */
struct document json_document(unsigned status, json_t *json);

typedef struct document document_maker(struct server *server);
document_maker page_document, health_document, readiness_document, stats_document, metrics_document,
    models_document, model_document;
/* These are llama.cpp's. */
document_maker props_document, slots_document;
/* What SGLang's router asks of a server that joins it. */
document_maker replica_document;
