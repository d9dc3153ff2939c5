/* The drafters that have weights: the model's draft head, or a smaller model in an engine of its
 * own. */
#pragma once

#include "runtime/drafting/draft.h"
#include "runtime/network/progress.h"

struct draft_model {
    ds4p_engine *engine;
    uint32_t certain;        /* of its sequence's tokens; the rest are its own drafts */
    double catch_up_seconds; /* of the latest proposal, spent on a long stretch of text */
};

/* For the smaller model's engine, whose long work its owner's caller must be able to stop. */
struct progress draft_model_progress(ds4p_engine *owner);

/* Takes its own drafts back, so that its scratch may be lost. */
ds4p_status draft_model_settle(struct draft_model *model, ds4p_error *error);

/* As its plan says; one without `propose` if there is none. */
struct drafter trained_drafter_of(ds4p_engine *engine);
