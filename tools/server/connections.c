#include "tools/server/connections.h"

#include "base/clock.h"
#include "platform/program/sockets.h"
#include "tools/io/console.h"

#include <stdlib.h>

static const double warning_interval_s = 60;

struct connection {
    int socket; /* libmicrohttpd closes it only after its notice, so the number stays ours */
    bool is_listed, awaits_answer;
    TAILQ_ENTRY(connection) link;
};

void connections_init(struct connections *connections, unsigned limit) {
    *connections = (struct connections){.limit = limit};
    pthread_mutex_init(&connections->lock, NULL);
    TAILQ_INIT(&connections->open);
}

void connections_destroy(struct connections *connections) {
    pthread_mutex_destroy(&connections->lock);
}

int connection_socket(struct MHD_Connection *handle) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info ? (int)info->connect_fd : -1;
}

static void list(struct connections *connections, struct connection *connection) {
    TAILQ_INSERT_TAIL(&connections->open, connection, link);
    connection->is_listed = true;
    connections->count++;
}

/* Tells whether it was listed. */
static bool unlist(struct connections *connections, struct connection *connection) {
    if (!connection->is_listed) return false;
    TAILQ_REMOVE(&connections->open, connection, link);
    connection->is_listed = false;
    connections->count--;
    return true;
}

/* The newcomer is last in the list, and so goes only if all the others await answers. */
static void make_room(struct connections *connections) {
    struct connection *idle = TAILQ_FIRST(&connections->open);
    while (idle->awaits_answer) idle = TAILQ_NEXT(idle, link);
    unlist(connections, idle);
    socket_cut(idle->socket); /* its thread wakes, and ends */
    if (clock_seconds() < connections->next_warning) return;
    connections->next_warning = clock_seconds() + warning_interval_s;
    console_complain(
        "warning: %u connections are open, which is the limit, so the longest idle are "
        "being closed. Have clients close theirs, or raise --queue.",
        connections->limit);
}

static struct connection *admit(struct connections *connections, int socket) {
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        if (socket >= 0) socket_cut(socket);
        return NULL;
    }
    connection->socket = socket;
    list(connections, connection);
    if (connections->count > connections->limit) make_room(connections);
    return connection;
}

void connections_notice(void *user, struct MHD_Connection *handle, void **context,
                        enum MHD_ConnectionNotificationCode code) {
    struct connections *connections = user;
    pthread_mutex_lock(&connections->lock);
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = admit(connections, connection_socket(handle));
    } else if (*context) {
        unlist(connections, *context);
        free(*context);
        *context = NULL;
    }
    pthread_mutex_unlock(&connections->lock);
}

void connections_touch(struct connections *connections, struct MHD_Connection *handle,
                       bool awaits_answer) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    struct connection *connection = info ? info->socket_context : NULL;
    if (!connection) return;
    pthread_mutex_lock(&connections->lock);
    connection->awaits_answer = awaits_answer;
    if (unlist(connections, connection)) list(connections, connection);
    pthread_mutex_unlock(&connections->lock);
}
