#include "offload/survey.h"

#include "offload/state.h"

static struct conditions observe(struct mover *mover) {
    struct conditions conditions = {.read_bytes_per_second =
                                        disk_traffic(mover->disk).bytes_per_second};
    for (uint32_t card = 0; card < mover->residency->cards; card++) {
        const struct lane *lane = &mover->ports[card].uploads.lane;
        double speed = lane_traffic(lane).bytes_per_second;
        /* Until a helper's link has been timed, the main card's is the best guess. */
        conditions.links[card] =
            (struct link){speed > 0 ? speed : conditions.links[0].bytes_per_second,
                          (uint32_t)(lane->issued - lane->finished)};
    }
    return conditions;
}

struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, bool any_card, struct standing *standings) {
    struct placement *experts = pager->unleased;
    for (uint32_t i = 0; i < count; i++)
        experts[i] = (struct placement){.key = layer * pager->catalog.experts + ids[i],
                                        .any_card = any_card};
    pthread_mutex_lock(&pager->mover.lock);
    mover_poll(&pager->mover);
    deal(&pager->residency, experts, count);
    for (uint32_t i = 0; i < count; i++)
        standings[i] = (struct standing){
            experts[i].found, experts[i].card,
            experts[i].found == DS4P_TIER_VRAM ||
                residency_admits(&pager->residency, experts[i].card, experts[i].key)};
    struct conditions conditions = observe(&pager->mover);
    pthread_mutex_unlock(&pager->mover.lock);
    return conditions;
}

bool pager_await_copies(ds4p_pager *pager, uint32_t card) {
    uint64_t ticket = pager->awaited_uploads[card];
    if (!ticket) return false;
    pager->awaited_uploads[card] = 0;
    struct mover *mover = &pager->mover;
    const struct lane *lane = &mover->ports[card].uploads.lane;
    pthread_mutex_lock(&mover->lock);
    mover_poll(mover);
    bool running = ticket > lane->finished;
    pthread_mutex_unlock(&mover->lock);
    device_fault fault = running ? lane_await(lane, ticket) : NULL;
    if (fault && card) {
        pthread_mutex_lock(&mover->lock);
        mover_drop_card(mover, card, fault);
        pthread_mutex_unlock(&mover->lock);
    }
    return running;
}
