/* One test of `bench`: a prompt or a reply of some length, repeated on a loaded engine. */
#pragma once

#include "tools/session/session.h"

struct trial {
    ds4p_phase phase;
    uint32_t tokens;
    uint32_t depth; /* tokens already in the context */
    uint32_t repetitions;
};

/* Where tokens and routing come from. It goes on from test to test without starting over, since an
 * engine that met the same tokens again would have their experts waiting. */
struct feed {
    struct session *session;
    const ds4p_trace_info *trace; /* or NULL, for the model's own routing */
    ds4p_sampler *sampler;
    ds4p_token next;
    size_t traced; /* tokens of the trace that have been used */
    unsigned seed;
};

/* Starts from the same place every time. `trace` may be NULL. Close it even if this fails. */
enum outcome feed_open(struct feed *feed, struct session *session, const ds4p_trace_info *trace);
void feed_close(struct feed *feed);

/* Runs each kind of kernel, and gives the policy a first idea of the routing. */
enum outcome trial_warm_up(struct feed *feed);

/* The report counts the timed tokens alone, and has the speeds under `bench`. */
enum outcome trial_run(struct feed *feed, struct trial trial, json_t **report);
