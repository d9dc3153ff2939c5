#include "tools/server/listener.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

/* Gives -1 and sets errno if it fails. */
static int listen_at(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (fd < 0) return fd;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void describe(struct listener *listener) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    char host[64] = "", port[8] = "";
    if (getsockname(listener->fd, (struct sockaddr *)&address, &length) == 0)
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    listener->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    listener->url = make_label(strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

enum outcome listener_open(struct listener *listener, const char *host, int port) {
    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int problem = getaddrinfo(host, make_label("%d", port).text, &hints, &addresses);
    if (problem != 0)
        return misused("--host %s is no address of this machine: %s.", host, gai_strerror(problem));
    listener->fd = listen_at(addresses);
    int cause = errno;
    freeaddrinfo(addresses);
    if (listener->fd < 0)
        return failed("cannot listen on %s, port %d: %s. Choose another --port or --host.", host,
                      port, strerror(cause));
    describe(listener);
    return DONE;
}
