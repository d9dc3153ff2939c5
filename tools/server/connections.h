/* Keeps the open connections within a limit, by closing those that have been silent for longest.
 * libmicrohttpd's own limit turns the newcomer away, so idle clients could lock all others out. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

struct connections {
    unsigned limit;

    pthread_mutex_t lock;          /* for the rest, and for each connection */
    TAILQ_HEAD(, connection) open; /* the longest silent first; without those being closed */
    unsigned count;
    double next_warning;
};

void connections_init(struct connections *connections, unsigned limit);
void connections_destroy(struct connections *connections);

/* For MHD_OPTION_NOTIFY_CONNECTION, with the `connections` as its argument. */
void connections_notice(void *user, struct MHD_Connection *handle, void **context,
                        enum MHD_ConnectionNotificationCode code);

/* Notes a sign of life, and whose turn it now is. One that awaits its answer is never closed. */
void connections_touch(struct connections *connections, struct MHD_Connection *handle,
                       bool awaits_answer);

int connection_socket(struct MHD_Connection *handle);
