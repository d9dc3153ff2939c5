#include "tools/server/jobs/gate.h"

#include "base/clock.h"
#include "base/threads.h"
#include "platform/program/sockets.h"
#include "tools/io/console.h"

static const double patience_s = 5;

void gate_init(struct gate *gate) {
    *gate = (struct gate){.state = GATE_LOADING};
    pthread_mutex_init(&gate->lock, NULL);
    condition_init(&gate->opened);
    condition_init(&gate->emptied);
}

void gate_destroy(struct gate *gate) {
    pthread_cond_destroy(&gate->emptied);
    pthread_cond_destroy(&gate->opened);
    pthread_mutex_destroy(&gate->lock);
}

void gate_set(struct gate *gate, enum gate_state state) {
    pthread_mutex_lock(&gate->lock);
    gate->state = state;
    pthread_cond_broadcast(&gate->opened);
    pthread_mutex_unlock(&gate->lock);
}

void gate_drain(struct gate *gate) {
    double end = clock_seconds() + patience_s;
    pthread_mutex_lock(&gate->lock);
    for (double left; !LIST_EMPTY(&gate->passes) && (left = end - clock_seconds()) > 0;)
        condition_wait(&gate->emptied, &gate->lock, left);
    if (!LIST_EMPTY(&gate->passes))
        console_complain("warning: closing the connections of requests that hold up the loading.");
    for (struct pass *pass = LIST_FIRST(&gate->passes); pass; pass = LIST_NEXT(pass, link))
        socket_cut(pass->socket);
    while (!LIST_EMPTY(&gate->passes)) pthread_cond_wait(&gate->emptied, &gate->lock);
    pthread_mutex_unlock(&gate->lock);
}

enum gate_state gate_enter(struct gate *gate, struct pass *pass, double seconds) {
    pthread_mutex_lock(&gate->lock);
    if (gate->state == GATE_LOADING) condition_wait(&gate->opened, &gate->lock, seconds);
    enum gate_state state = gate->state;
    if (state == GATE_OPEN) LIST_INSERT_HEAD(&gate->passes, pass, link);
    pthread_mutex_unlock(&gate->lock);
    return state;
}

void gate_leave(struct gate *gate, struct pass *pass) {
    pthread_mutex_lock(&gate->lock);
    LIST_REMOVE(pass, link);
    if (LIST_EMPTY(&gate->passes)) pthread_cond_signal(&gate->emptied);
    pthread_mutex_unlock(&gate->lock);
}
