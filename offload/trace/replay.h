/* Sends a trace through residency and its policy, as a pager would, but moves nothing. */
#pragma once

#include "offload/cache/dealing.h"
#include "offload/trace/trace.h"

struct replay_counts {
    uint64_t (*found)[DS4P_TIER_DISK + 1]; /* decoding's uses, by layer and tier; zero at first */
    struct card_tally cards[MAX_CARDS];
    uint64_t tokens[DS4P_PHASE_PREFILL + 1];
    uint64_t moves[MOVE_WRITE_BACK + 1];       /* made for decoding */
    uint64_t bytes_moved[MOVE_WRITE_BACK + 1]; /* for any cause */
};

struct replay_settings {
    bool follows_notes; /* starts, and fills, as the recorded run did; else from cold */
    bool on_host;       /* the CPU computes every miss */
};

/* `residency` is new, and of the trace's shape. */
ds4p_status replay_trace(const ds4p_trace *trace, struct residency *residency,
                         struct replay_settings settings, struct replay_counts *counts,
                         ds4p_error *error);
