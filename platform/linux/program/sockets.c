#include "platform/program/sockets.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool listen_at(const struct addrinfo *address, struct listening *listening) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    struct sockaddr_storage bound;
    socklen_t length = sizeof bound;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &length) != 0) {
        snprintf(listening->cause, sizeof listening->cause, "%s", strerror(errno));
        if (fd >= 0) close(fd);
        return false;
    }
    getnameinfo((struct sockaddr *)&bound, length, listening->host, sizeof listening->host,
                listening->port, sizeof listening->port, NI_NUMERICHOST | NI_NUMERICSERV);
    listening->socket = fd;
    return true;
}

bool socket_listen(const char *host, const char *port, struct listening *listening) {
    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int problem = getaddrinfo(host, port, &hints, &addresses);
    *listening = (struct listening){.is_unknown_host = problem != 0};
    if (problem != 0) {
        snprintf(listening->cause, sizeof listening->cause, "%s", gai_strerror(problem));
        return false;
    }
    bool listens = listen_at(addresses, listening);
    freeaddrinfo(addresses);
    return listens;
}

void socket_cut(int socket) {
    shutdown(socket, SHUT_RDWR);
}

bool socket_has_hung_up(int socket) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}

bool is_numeric_address(const char *text, bool is_ipv6) {
    return inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, &(struct in6_addr){0}) == 1;
}
