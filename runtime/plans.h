/* Chooses the drafter that an engine can afford, and plans for the two. */
#pragma once

#include "runtime/plan.h"

struct plans {
    ds4p_engine_plan own;
    /* With DS4P_DRAFTER_MODEL, the engine that drafts. */
    ds4p_engine_plan of_drafter;
    ds4p_engine_options drafter_options;
    ds4p_error forgone; /* why a better drafter was given up, if one was */
};

ds4p_status plans_make(const ds4p_model *model, const struct hardware *hardware,
                       const ds4p_engine_options *options, struct plans *plans, ds4p_error *error);
