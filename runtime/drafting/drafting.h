/* An engine's drafts, from their proposal until each is kept or rejected. It touches no device.
 *
 * Invariant: kept <= tried <= draft.count. */
#pragma once

#include "runtime/drafting/depth.h"
#include "runtime/drafting/lookup.h"

struct draft_counters {
    uint64_t proposed, kept, passes; /* those with drafts */
    double saved_seconds; /* against single passes at their recent speed; negative for a loss */
};

struct drafting {
    ds4p_switch mode;
    bool is_traced; /* auto then tries no drafts, so that a replay has the run's hits */
    struct lookup lookup;
    struct depth depth;
    struct draft_counters counters;

    /* The latest pass. */
    struct drafter *drafter; /* NULL if the drafts were the caller's */
    struct draft draft;
    uint32_t tried, kept;
};

void drafting_init(struct drafting *drafting, ds4p_switch mode);

/* These two choose at most `room` drafts to follow `text`, and return how many. */
uint32_t drafting_propose(struct drafting *drafting, const ds4p_token *text, uint32_t length,
                          uint32_t room);
uint32_t drafting_adopt(struct drafting *drafting, const ds4p_token *tokens, size_t count,
                        uint32_t room);

void drafting_note_pass(struct drafting *drafting, double seconds);

/* Tells of the next token. True if it was tried, and so is kept. */
bool drafting_keeps(struct drafting *drafting, ds4p_token token);

/* Gives up the drafts that are left. True if some had been tried. */
bool drafting_reject_rest(struct drafting *drafting);
