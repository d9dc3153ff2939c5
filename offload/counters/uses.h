/* Counts of uses, as both a live report and a replay give them. */
#pragma once

#include "base/json.h"
#include "offload/cache/dealing.h"

/* Uses, from their counts by ds4p_tier. */
json_t *report_uses(const uint64_t *found);
json_t *report_card_tally(const struct card_tally *tally);
