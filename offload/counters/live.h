/* Publishes a pager's report on a live page, from a thread of its own. */
#pragma once

#include "base/threads.h"
#include "offload/counters/live_page.h"

#include <jansson.h>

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

    /* What joins the pager's report: the engine's part, and then the program's. */
    json_t *(*engine_report)(void *engine);
    void *engine;
    ds4p_report_extension *extension;
    void *user;
};

void live_init(struct live *live);
/* Once the pager is whole. A page that cannot be written fails nothing, and shows in the report. */
ds4p_status live_start(ds4p_pager *pager, ds4p_error *error);
void live_close(struct live *live);
