/* The HTTP server. Each connection has a thread, which reads requests and waits for answers. */
#pragma once

#include "tools/server/access.h"
#include "tools/server/connections.h"
#include "tools/server/jobs/queue.h"
#include "tools/server/listener.h"

struct server {
    struct offer offer;
    struct access access;
    struct queue queue;
    struct connections connections;
    double keep_alive_s;
    atomic_int requests; /* begun and not yet answered in full */
};

/* Serves until a signal comes, with the engine on this thread. Closes the listener. */
enum outcome server_run(struct server *server, const struct listener *listener);
