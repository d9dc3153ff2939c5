/* Drafts what followed the last time that the text ended as it does now. An agent that edits a file
 * mostly repeats it. */
#pragma once

#include "runtime/drafting/draft.h"

void lookup_propose(const ds4p_token *text, uint32_t length, struct draft *draft);
