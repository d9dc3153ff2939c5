/* Puts a pager's report together, and publishes it on a live page from a thread of its own. */
#pragma once

#include "base/threads.h"
#include "offload/counters/live_page.h"

#include <jansson.h>

/* `make` gives a new reference, or NULL if memory ran out. It is called with the lock below held.
 */
struct report_source {
    json_t *(*make)(void *user);
    void *user;
};

struct live {
    /* The thread's own, once it has started. */
    char *folder;
    struct live_page page;
    double opened_at;

    struct thread thread;
    pthread_cond_t called; /* on CLOCK_MONOTONIC */
    /* Guards the rest. It is held while a report is made, and is taken before the mover's. */
    pthread_mutex_t lock;
    bool closing;
    uint64_t updates;
    double update_seconds; /* of processor time */
    ds4p_error failure;    /* why there is no page, if its status is set */

    /* The parts of a report, in the order in which they are merged. The last is the program's. */
    struct report_source pager, engine;
    ds4p_report_extension *extension;
    void *user;
};

void live_init(struct live *live, struct report_source pager);
/* Once the pager is whole. A page that cannot be written fails nothing, and shows in the report. */
ds4p_status live_start(struct live *live, ds4p_error *error);
void live_close(struct live *live);

/* Any thread may call these. */
void live_set_engine(struct live *live, struct report_source engine);
void live_set_extension(struct live *live, ds4p_report_extension *extension, void *user);
json_t *live_report(struct live *live);
