/* An engine's drafts, from their proposal until each is kept or rejected, and whether to make any.
 * It touches no device, and reads no clock.
 *
 * Invariant: kept <= tried <= draft.count. */
#pragma once

#include "runtime/drafting/depth.h"

struct draft_counters {
    uint64_t proposed, kept, passes, staggered; /* of the passes with drafts */
    double drafter_seconds;
    double saved_seconds; /* against single passes at their recent speed; negative for a loss */
};

/* It starts zeroed, but for the first three. */
struct drafting {
    ds4p_switch mode;
    bool is_traced;         /* auto then tries no drafts, so that a replay has the run's hits */
    struct drafter trained; /* a head or a smaller model; without `propose` if there is neither */
    struct calibration of_lookup;
    struct depth depth;
    double debt;                  /* what drafts have lately lost, in single passes */
    double reading_credit;        /* seconds that a smaller model may spend on catching up */
    double disk_seconds, seconds; /* of the passes, both fading */
    struct draft_counters counters;

    /* The latest pass. The caller's own drafts have no calibration. */
    struct draft draft;
    uint32_t tried, kept;
};

/* These two choose `tried` drafts, at most `room`, to follow `text`. */
ds4p_status drafting_propose(struct drafting *drafting, const ds4p_token *text, uint32_t length,
                             uint32_t room, ds4p_error *error);
void drafting_adopt(struct drafting *drafting, const ds4p_token *tokens, size_t count,
                    uint32_t room);

/* After every pass of decoding, with the time of its proposal, its own, and the part of its own
 * that it waited for the disk. */
void drafting_note_pass(struct drafting *drafting, double drafter_seconds, double seconds,
                        double disk_seconds);

/* A smaller model has read a long stretch of text. That is a loss, which is rationed by
 * itself. */
void drafting_note_reading(struct drafting *drafting, double seconds);

/* Tells of the next token. True if it was tried, and so is kept. */
bool drafting_keeps(struct drafting *drafting, ds4p_token token);

/* Gives up the drafts that are left. True if some had been tried. */
bool drafting_reject_rest(struct drafting *drafting);
