/* Drafts what followed the last time that the text ended as it does now. An agent that edits a file
 * mostly repeats it. The chance of being right is learned for each length of match. */
#pragma once

#include "runtime/drafting/drafter.h"

enum { LOOKUP_GRADES = 6 };

struct lookup {
    struct drafter drafter;
    uint32_t matched; /* tokens, for the latest draft */
    struct lookup_score {
        float right, all; /* both fading */
    } scores[LOOKUP_GRADES];
};

void lookup_init(struct lookup *lookup);
