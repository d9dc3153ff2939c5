/* The drafters that have weights: the model's draft head, or a smaller model in an engine of its
 * own. */
#pragma once

#include "runtime/drafting/draft.h"

struct draft_model {
    ds4p_engine *engine;
    uint32_t certain;        /* of its sequence's tokens; the rest are its own drafts */
    double catch_up_seconds; /* of the latest proposal, spent on a long stretch of text */
};

/* As its plan says; one without `propose` if there is none. */
struct drafter trained_drafter_of(ds4p_engine *engine);
