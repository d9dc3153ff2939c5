#include "runtime/experts/steering.h"

#include <math.h>

/* Observations fade by 1/e in this time: long enough to take in a busy machine's rare stalls. */
static const double MEMORY_SECONDS = 2;
static const double TRIAL_SHARE = 0.01;
/* A copied expert has still to be computed. */
static const double KERNEL_SECONDS = 10e-6;
/* The next layer's kernels are queued during a copy, but only after the CPU's work. */
static const double HANDOFF_SECONDS = 30e-6;
/* Long enough for the workers to be awake for most of it. */
enum { TRIAL_LAYERS = 12 };

double steering_cpu_seconds(const struct steering *steering, double expert_bytes) {
    return steering->bytes > 0 ? expert_bytes * steering->seconds / steering->bytes : 0;
}

static uint32_t total_of(struct by_link counts) {
    uint32_t total = 0;
    for (int card = 0; card < MAX_CARDS; card++) total += counts.misses[card];
    return total;
}

/* The link that would be the last to finish, and when; 0 seconds if none has a miss. */
static int last_link(struct by_link counts, double expert_bytes,
                     const struct conditions *conditions, double *seconds) {
    int last = 0;
    *seconds = 0;
    for (int card = 0; card < MAX_CARDS; card++) {
        const struct link *link = &conditions->links[card];
        if (!counts.misses[card]) continue;
        /* The first queued copy is half done, on average. */
        double copies = counts.misses[card] + (link->queued_copies ? link->queued_copies - 0.5 : 0);
        double end = copies * expert_bytes / link->bytes_per_second + KERNEL_SECONDS;
        if (end <= *seconds) continue;
        *seconds = end;
        last = card;
    }
    return last;
}

struct by_link steering_cpu_share(const struct steering *steering, struct by_link misses,
                                  double expert_bytes, const struct conditions *conditions) {
    struct by_link share = {0}, best = {0};
    if (steering->mode != DS4P_SWITCH_AUTO) return steering->mode == DS4P_SWITCH_ON ? misses : best;
    if (steering->bytes == 0 || conditions->links[0].bytes_per_second == 0) return best;
    double cpu = steering_cpu_seconds(steering, expert_bytes), soonest = INFINITY;
    for (uint32_t taken = 0;; taken++) {
        double bus;
        int card = last_link(misses, expert_bytes, conditions, &bus);
        double end = fmax(taken ? taken * cpu + HANDOFF_SECONDS : 0, bus);
        if (end < soonest) {
            soonest = end;
            best = share;
        }
        if (!misses.misses[card]) return best;
        misses.misses[card]--;
        share.misses[card]++;
    }
}

struct by_link steering_assign(struct steering *steering, struct by_link misses,
                               double expert_bytes, const struct conditions *conditions,
                               double now) {
    struct by_link share = steering_cpu_share(steering, misses, expert_bytes, conditions);
    if (steering->mode != DS4P_SWITCH_AUTO || conditions->links[0].bytes_per_second == 0 ||
        total_of(misses) == 0 || total_of(share) > 0)
        return share;
    if (steering->trial_layers == 0 && now >= steering->next_trial_at) {
        steering->trial_layers = TRIAL_LAYERS;
        steering->trial_seconds = 0;
    }
    share.misses[last_link(misses, expert_bytes, conditions, &(double){0})] =
        steering->trial_layers > 0;
    return share;
}

void steering_observe(struct steering *steering, double bytes, double seconds, double now) {
    double kept = exp((steering->observed_at - now) / MEMORY_SECONDS);
    steering->bytes = steering->bytes * kept + bytes;
    steering->seconds = steering->seconds * kept + seconds;
    steering->observed_at = now;
    if (steering->trial_layers == 0) return;
    steering->trial_seconds += seconds;
    if (--steering->trial_layers == 0)
        steering->next_trial_at = now + steering->trial_seconds / TRIAL_SHARE;
}
