/* Keeps requests from the model while it is being loaded, and the model from being closed under
 * them.
 *
 *   LOADING -> OPEN      the model has loaded
 *   OPEN    -> LOADING   the engine has failed; gate_drain() comes before the model is closed
 *   either  -> SHUT      the server is stopping
 *
 * The engine's thread makes these changes. The offer's model, id and context change only while
 * nobody has a pass. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

enum gate_state { GATE_LOADING, GATE_OPEN, GATE_SHUT };

struct pass {
    int socket; /* its holder's */
    LIST_ENTRY(pass) link;
};

struct gate {
    pthread_mutex_t lock; /* taken after the queue's */
    pthread_cond_t opened, emptied;
    _Atomic enum gate_state state; /* written under the lock */
    LIST_HEAD(, pass) passes;
};

void gate_init(struct gate *gate);
void gate_destroy(struct gate *gate);

void gate_set(struct gate *gate, enum gate_state state);
/* Returns once every pass is back. Clients who dawdle are disconnected. */
void gate_drain(struct gate *gate);

/* Waits at most so long for loading to end. With GATE_OPEN the pass is held, until gate_leave(). */
enum gate_state gate_enter(struct gate *gate, struct pass *pass, double seconds);
void gate_leave(struct gate *gate, struct pass *pass);
