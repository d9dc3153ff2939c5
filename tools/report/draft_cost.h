/* What drafting should make of a token's time. docs/drafting.md states the model. */
#pragma once

#include "tools/report/cost.h"

struct draft_estimate {
    double seconds;   /* a token, which is never more than without drafts */
    const char *text; /* the kind that it holds for: "mixed", or for lookup "copied" */
};

/* For the report's `plan.drafter`. False if it has none. */
bool draft_estimate(const json_t *report, struct token_time plain, struct draft_estimate *estimate);
