/* The server's sockets. */
#pragma once

#include <stdbool.h>

struct listening {
    int socket;
    char host[64], port[8]; /* in numbers */
    /* After a failure: */
    bool is_unknown_host;
    char cause[200];
};

/* The socket does not block. Port "0" is any that is free. */
bool socket_listen(const char *host, const char *port, struct listening *listening);

/* Ends a connection in both directions, but leaves the socket open. */
void socket_cut(int socket);

bool socket_has_hung_up(int socket);

bool is_numeric_address(const char *text, bool is_ipv6);
