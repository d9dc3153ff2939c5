#include "tools/server/listener.h"

#include "platform/program/sockets.h"

#include <string.h>

enum outcome listener_open(struct listener *listener, const char *host, int port) {
    struct listening at;
    if (!socket_listen(host, make_label("%d", port).text, &at))
        return at.is_unknown_host
                   ? misused("--host %s is no address of this machine: %s.", host, at.cause)
                   : failed("cannot listen on %s, port %d: %s. Choose another --port or --host.",
                            host, port, at.cause);
    listener->fd = at.socket;
    listener->is_loopback = strncmp(at.host, "127.", 4) == 0 || strcmp(at.host, "::1") == 0;
    listener->url =
        make_label(strchr(at.host, ':') ? "http://[%s]:%s" : "http://%s:%s", at.host, at.port);
    return DONE;
}
