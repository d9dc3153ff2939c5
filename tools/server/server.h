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
    struct MHD_Daemon *daemon;
};

/* Takes over the listener. Requests wait at the queue's gate until that is opened. */
enum outcome server_start(struct server *server, const struct listener *listener);
/* Requests that are left get `reason`. */
void server_stop(struct server *server, const char *reason);
