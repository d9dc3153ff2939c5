/* A socket is a handle, of which only the low 32 bits are ever used. */
#include "platform/program/sockets.h"

#include <ws2tcpip.h>

static void explain(int code, struct listening *listening) {
    DWORD length = FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  code, 0, listening->cause, sizeof listening->cause, NULL);
    while (length > 0 && strchr(".\r\n ", listening->cause[length - 1]))
        listening->cause[--length] = '\0';
    if (length == 0) snprintf(listening->cause, sizeof listening->cause, "Winsock error %d", code);
}

/* Here SO_REUSEADDR would let two servers share the port, and a restart does not need it. */
static bool listen_at(const struct addrinfo *address, struct listening *listening) {
    SOCKET made = WSASocketW(address->ai_family, SOCK_STREAM, 0, NULL, 0,
                             WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    struct sockaddr_storage bound;
    socklen_t length = sizeof bound;
    if (made == INVALID_SOCKET || ioctlsocket(made, FIONBIO, &(u_long){1}) != 0 ||
        bind(made, address->ai_addr, (int)address->ai_addrlen) != 0 ||
        listen(made, SOMAXCONN) != 0 ||
        getsockname(made, (struct sockaddr *)&bound, &length) != 0) {
        explain(WSAGetLastError(), listening);
        if (made != INVALID_SOCKET) closesocket(made);
        return false;
    }
    getnameinfo((struct sockaddr *)&bound, length, listening->host, sizeof listening->host,
                listening->port, sizeof listening->port, NI_NUMERICHOST | NI_NUMERICSERV);
    listening->socket = (int)made;
    return true;
}

bool socket_listen(const char *host, const char *port, struct listening *listening) {
    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
    int problem = getaddrinfo(host, port, &hints, &addresses);
    *listening = (struct listening){.is_unknown_host = problem != 0};
    if (problem != 0) {
        explain(problem, listening);
        return false;
    }
    bool listens = listen_at(addresses, listening);
    freeaddrinfo(addresses);
    return listens;
}

void socket_cut(int socket) {
    shutdown(socket, SD_BOTH);
    CancelIoEx((HANDLE)(SOCKET)socket, NULL); /* a thread that waits on it may not have woken */
}

bool socket_has_hung_up(int socket) {
    WSAPOLLFD watched = {.fd = socket, .events = POLLRDNORM};
    if (WSAPoll(&watched, 1, 0) <= 0) return false;
    return (watched.revents & ~POLLRDNORM) || recv(socket, &(char){0}, 1, MSG_PEEK) <= 0;
}

bool is_numeric_address(const char *text, bool is_ipv6) {
    return inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, &(struct in6_addr){0}) == 1;
}
