/* The server's socket. It is opened before the model loads, so that a busy port is found at once.
 */
#pragma once

#include "base/units.h"
#include "tools/io/outcome.h"

struct listener {
    int fd;
    bool is_loopback;
    struct label url; /* "http://127.0.0.1:8080" */
};

/* Port zero is any that is free. */
enum outcome listener_open(struct listener *listener, const char *host, int port);
