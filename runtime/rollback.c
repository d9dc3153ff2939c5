#include "runtime/rollback.h"

/* Neighbouring regions go in one launch. */
static void copy_overwritten(const struct buffers *buffers, struct step *step, bool restores) {
    const struct state_layout *state = &buffers->workspace.state;
    float *copy = buffers->undo;
    for (uint32_t i = 0; i < state->region_count; i++) {
        float *live = (float *)(state->arena.base + step->place->offsets[i]);
        size_t count = 0;
        for (; i < state->region_count && !state->regions[i].outlasts_drafts; i++)
            count += arena_rounded(state->regions[i].bytes) / sizeof *live;
        if (count > 0) step_move(step, restores ? copy : live, restores ? live : copy, count);
        copy += count;
    }
}

void rollback_prepare(const struct buffers *buffers, struct step *step) {
    copy_overwritten(buffers, step, false);
}

void rollback_restore(const struct buffers *buffers, struct step *step) {
    copy_overwritten(buffers, step, true);
}

void rollback(const struct buffers *buffers, const struct network *network, struct step *step) {
    rollback_restore(buffers, step);
    network->architecture->replay(network, step);
}
