#include "runtime/drafting/drafting.h"

#include "base/bounds.h"
#include "base/error.h"
#include "runtime/drafting/lookup.h"

#include <math.h>
#include <string.h>

/* Drafting rests while it has lost more than so many single passes, and each pass forgives a
 * little. So in the long run it loses no more than that part of the time. Gains excuse some later
 * losses. */
static const double MOST_DEBT = 4, FORGIVEN = 0.01, MOST_CREDIT = 16;
/* A smaller model gains nothing until it has read the prompt, and the reply may end first. So it
 * reads for this part of the passes' time; or for FORGIVEN, if its drafts have been losing. */
static const double READING_SHARE = 0.25;
/* A trained drafter is not asked if lookup promises so many tokens. */
static const float AMPLE_PROMISE = 2;
/* Nor while the disk takes this much of some sixteen passes' time. Drafts save no reads, and
 * passes then vary so much that a loss would go unseen for long. */
static const double MOST_DISK_SHARE = 1.0 / 3, DISK_KEEP = 1 - 1.0 / 16;

static bool is_resting(const struct drafting *drafting) {
    return drafting->is_traced || drafting->debt > MOST_DEBT ||
           depth_wants_single(&drafting->depth);
}

ds4p_status drafting_propose(struct drafting *drafting, const ds4p_token *text, uint32_t length,
                             uint32_t room, ds4p_error *error) {
    bool steers = drafting->mode == DS4P_SWITCH_AUTO;
    if (room == 0 || (steers && is_resting(drafting))) return DS4P_OK;
    struct drafter *trained = &drafting->trained;
    struct draft wanted = {.most = room,
                           .least_chance = steers ? (float)depth_row_cost(&drafting->depth) : 0};
    struct draft looked_up = wanted, made = wanted;
    looked_up.calibration = &drafting->of_lookup;
    made.calibration = &trained->calibration;
    made.may_read = !steers || drafting->reading_credit >= 0;
    if (steers || !trained->propose) lookup_propose(text, length, &looked_up);
    bool waits_for_disk = steers && drafting->disk_seconds > MOST_DISK_SHARE * drafting->seconds;
    if (trained->propose && !waits_for_disk && draft_promise(&looked_up) < AMPLE_PROMISE &&
        wanted.least_chance < 1)
        TRY(trained->propose(trained->user, text, length, &made, error));
    drafting->draft = draft_promise(&looked_up) > draft_promise(&made) ? looked_up : made;
    drafting->tried =
        steers ? depth_choose(&drafting->depth, &drafting->draft) : drafting->draft.count;
    return DS4P_OK;
}

void drafting_adopt(struct drafting *drafting, const ds4p_token *tokens, size_t count,
                    uint32_t room) {
    drafting->tried = smaller(count, room);
    drafting->draft = (struct draft){.count = drafting->tried};
    memcpy(drafting->draft.tokens, tokens, drafting->tried * sizeof *tokens);
}

static void note_saving(struct drafting *drafting, double seconds) {
    if (drafting->depth.single_seconds == 0) return;
    drafting->counters.saved_seconds += seconds;
    drafting->debt = fmax(drafting->debt - seconds / drafting->depth.single_seconds, -MOST_CREDIT);
}

void drafting_note_pass(struct drafting *drafting, double drafter_seconds, double seconds,
                        double disk_seconds) {
    struct draft_counters *counters = &drafting->counters;
    counters->proposed += drafting->tried;
    counters->passes += drafting->tried > 0;
    counters->drafter_seconds += drafter_seconds;
    drafting->disk_seconds = drafting->disk_seconds * DISK_KEEP + disk_seconds;
    drafting->seconds = drafting->seconds * DISK_KEEP + seconds;
    drafting->reading_credit +=
        seconds * (drafting->debt > MOST_DEBT / 2 ? FORGIVEN : READING_SHARE);
    if (drafting->tried) seconds = depth_without_stall(&drafting->depth, drafting->tried, seconds);
    double single = drafting->tried ? drafting->depth.single_seconds : seconds;
    note_saving(drafting, single - seconds - drafter_seconds);
    /* One stall is no reason to rest for minutes. */
    if (drafting->debt > 0) drafting->debt = fmin(drafting->debt - FORGIVEN, 2 * MOST_DEBT);
    depth_observe(&drafting->depth, drafting->tried, seconds);
}

void drafting_note_reading(struct drafting *drafting, double seconds) {
    drafting->counters.drafter_seconds += seconds;
    drafting->reading_credit -= seconds;
    if (drafting->depth.single_seconds > 0) drafting->counters.saved_seconds -= seconds;
}

bool drafting_keeps(struct drafting *drafting, ds4p_token token) {
    const struct draft *draft = &drafting->draft;
    uint32_t index = drafting->kept;
    if (index == draft->count) return false;
    bool is_right = token == draft->tokens[index];
    if (draft->calibration) draft_judge(draft, index, is_right);
    if (!is_right || index == drafting->tried) return false;
    drafting->kept++;
    drafting->counters.kept++;
    note_saving(drafting, drafting->depth.single_seconds);
    return true;
}

bool drafting_reject_rest(struct drafting *drafting) {
    bool some_were_tried = drafting->kept < drafting->tried;
    drafting->draft.count = drafting->tried = drafting->kept = 0;
    return some_were_tried;
}
