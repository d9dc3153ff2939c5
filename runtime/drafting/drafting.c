#include "runtime/drafting/drafting.h"

#include "base/bounds.h"

#include <string.h>

void drafting_init(struct drafting *drafting, ds4p_switch mode) {
    *drafting = (struct drafting){.mode = mode};
    lookup_init(&drafting->lookup);
}

uint32_t drafting_propose(struct drafting *drafting, const ds4p_token *text, uint32_t length,
                          uint32_t room) {
    struct draft *draft = &drafting->draft;
    drafting->drafter = &drafting->lookup.drafter;
    drafting->drafter->propose(drafting->drafter, text, length, draft);
    draft->count = smaller(draft->count, room);
    if (drafting->mode == DS4P_SWITCH_ON)
        drafting->tried = draft->count;
    else
        drafting->tried = drafting->is_traced ? 0 : depth_choose(&drafting->depth, draft);
    return drafting->tried;
}

uint32_t drafting_adopt(struct drafting *drafting, const ds4p_token *tokens, size_t count,
                        uint32_t room) {
    drafting->drafter = NULL;
    drafting->tried = drafting->draft.count = smaller(count, room);
    memcpy(drafting->draft.tokens, tokens, drafting->tried * sizeof *tokens);
    return drafting->tried;
}

void drafting_note_pass(struct drafting *drafting, double seconds) {
    struct draft_counters *counters = &drafting->counters;
    double single = drafting->depth.single_seconds;
    counters->proposed += drafting->tried;
    counters->passes += drafting->tried > 0;
    if (drafting->tried > 0 && single > 0) counters->saved_seconds -= seconds - single;
    depth_observe(&drafting->depth, drafting->tried, seconds);
}

bool drafting_keeps(struct drafting *drafting, ds4p_token token) {
    uint32_t index = drafting->kept;
    if (index == drafting->draft.count) return false;
    bool is_right = token == drafting->draft.tokens[index];
    if (drafting->drafter) drafting->drafter->learn(drafting->drafter, index, is_right);
    if (!is_right || index == drafting->tried) return false;
    drafting->kept++;
    drafting->counters.kept++;
    drafting->counters.saved_seconds += drafting->depth.single_seconds;
    return true;
}

bool drafting_reject_rest(struct drafting *drafting) {
    bool some_were_tried = drafting->kept < drafting->tried;
    drafting->draft.count = drafting->tried = drafting->kept = 0;
    return some_were_tried;
}
