#include "runtime/experts/assignment.h"

#include <string.h>

void assignment_survey(struct assignment *assignment, ds4p_pager *pager, uint32_t layer,
                       const uint32_t *ids, uint32_t count, bool any_card) {
    assignment->ids = ids;
    assignment->count = count;
    assignment->conditions =
        pager_survey(pager, layer, ids, count, any_card, assignment->standings);
    assignment->split = 0;
    memset(assignment->on_host, 0, count * sizeof *assignment->on_host);
}

/* The misses in RAM, in the order that the CPU would take them. */
struct queue {
    uint32_t count;
    uint32_t indices[ROUTE_MAX_EXPERTS], uses[ROUTE_MAX_EXPERTS];
    struct by_link on, staged;
};

/* Those that are not pinned come first, since their copies are slower and keep this thread busy.
 * Those that the policy admits will cross the bus anyway, so they come last of their kind.
 * Otherwise the fewest uses come first, since the bus takes no longer for many. */
static uint64_t place_in_line(const struct standing *standing, uint32_t uses, bool in_sweep) {
    uint64_t kind = 2 * !standing->staged + (standing->admitted && !in_sweep);
    return kind << 32 | uses;
}

static void line_up(struct queue *queue, const struct assignment *assignment,
                    const struct expert_groups *groups, bool in_sweep) {
    uint64_t places[ROUTE_MAX_EXPERTS];
    queue->count = 0;
    queue->on = queue->staged = (struct by_link){0};
    for (uint32_t i = assignment->count; i-- > 0;) {
        const struct standing *standing = &assignment->standings[i];
        if (standing->tier != DS4P_TIER_RAM) continue;
        uint32_t uses = groups->use_count[assignment->ids[i]], at = queue->count++;
        uint64_t place = place_in_line(standing, uses, in_sweep);
        for (; at > 0 && places[at - 1] > place; at--) {
            places[at] = places[at - 1];
            queue->indices[at] = queue->indices[at - 1];
            queue->uses[at] = queue->uses[at - 1];
        }
        places[at] = place;
        queue->indices[at] = i;
        queue->uses[at] = uses;
        queue->on.misses[standing->card]++;
        queue->staged.misses[standing->card] += standing->staged;
    }
}

/* A miss on disk arrives alone, long after its link has gone quiet. */
static bool takes_late(const struct steering *steering, double expert_bytes, uint32_t uses,
                       struct link link) {
    struct conditions later = {.links = {{.bytes_per_second = link.bytes_per_second}}};
    struct layer_misses alone = {.on = {{1}}, .expert_bytes = expert_bytes, .uses = &uses};
    return steering_cpu_share(steering, alone, &later).whole.misses[0] > 0;
}

static void mark(struct assignment *assignment, const struct queue *queue, struct cpu_share share) {
    for (uint32_t at = 0; at < queue->count; at++) {
        uint32_t i = queue->indices[at], card = assignment->standings[i].card;
        if (share.whole.misses[card]) {
            share.whole.misses[card]--;
            assignment->on_host[i] = true;
        } else if (share.split > 0 && assignment->split == 0 && card == 0 && queue->uses[at] == 1) {
            assignment->split = share.split;
            assignment->split_index = i;
            assignment->on_host[i] = true;
        }
    }
}

void assignment_share(struct assignment *assignment, const struct expert_groups *groups,
                      struct steering *steering, struct cpu_terms terms, double now) {
    const struct conditions *conditions = &assignment->conditions;
    for (uint32_t i = 0; i < assignment->count && !terms.in_sweep; i++)
        assignment->on_host[i] =
            assignment->standings[i].tier == DS4P_TIER_DISK &&
            takes_late(steering, terms.expert_bytes, groups->use_count[assignment->ids[i]],
                       conditions->links[assignment->standings[i].card]);
    struct queue queue;
    line_up(&queue, assignment, groups, terms.in_sweep);
    if (queue.count == 0) return;

    struct layer_misses misses = {queue.on,         terms.expert_bytes, queue.uses,
                                  terms.splittable, queue.staged,       terms.backlog_seconds};
    struct cpu_share share = steering_assign(steering, misses, conditions, now);
    if (terms.forced_split > 0) {
        share.split = terms.forced_split;
        share.whole.misses[0] -= share.whole.misses[0] > 0;
    }
    mark(assignment, &queue, share);
}
