#include "offload/survey.h"

#include "offload/state.h"

struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, struct standing *standings) {
    struct mover *mover = &pager->mover;
    const struct lane *lane = &mover->uploads.lane;
    pthread_mutex_lock(&mover->lock);
    mover_poll(mover);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t key = layer * pager->catalog.experts + ids[i];
        ds4p_tier tier = residency_locate(&pager->residency, key);
        standings[i] = (struct standing){tier, tier == DS4P_TIER_VRAM ||
                                                   residency_admits(&pager->residency, key)};
    }
    struct conditions conditions = {.copy_bytes_per_second = lane_traffic(lane).bytes_per_second,
                                    .read_bytes_per_second =
                                        disk_traffic(mover->disk).bytes_per_second,
                                    .queued_copies = (uint32_t)(lane->issued - lane->finished)};
    pthread_mutex_unlock(&mover->lock);
    return conditions;
}

bool pager_await_copies(ds4p_pager *pager) {
    uint64_t ticket = pager->awaited_upload;
    if (!ticket) return false;
    pager->awaited_upload = 0;
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    mover_poll(mover);
    bool running = ticket > mover->uploads.lane.finished;
    pthread_mutex_unlock(&mover->lock);
    if (running) lane_await(&mover->uploads.lane, ticket);
    return running;
}
