#include "runtime/experts/steering.h"

#include <math.h>

/* Observations fade by 1/e in this time: long enough to take in a busy machine's rare stalls. */
static const double MEMORY_SECONDS = 2;
static const double TRIAL_SHARE = 0.01;
/* A copy has to be queued, and its expert has still to be computed. */
static const double KERNEL_SECONDS = 10e-6;
/* The next layer's kernels are queued during a copy, but only after the CPU's work. */
static const double HANDOFF_SECONDS = 15e-6;
/* Moving a split expert's hidden values; and a copy and a launch for rows of gate and up. */
static const double SPLIT_SECONDS = 8e-6, SPLIT_ROWS_SECONDS = 4e-6;
/* Weights are read and unpacked once for all their uses. */
static const double FURTHER_USE = 0.25;
/* The spread of errands' sizes, as a share of their mean, that half settles the CPU's latency. */
static const double DOUBTED_SPREAD = 0.1;
/* The most of a mean errand that is put down to latency. */
static const double MOST_LATENCY = 0.75;
/* Long enough for the workers to be awake for most of it. */
enum { TRIAL_LAYERS = 12 };

double steering_cpu_seconds(const struct steering *steering, double expert_bytes) {
    return steering->bytes > 0 ? expert_bytes * steering->seconds / steering->bytes : 0;
}

/* What an errand takes whatever its size, by least squares: waking the workers, and their meetings.
 * It is most of a small expert's time. */
static double cpu_latency(const struct steering *steering) {
    double bytes = steering->bytes / steering->errands;
    double seconds = steering->seconds / steering->errands;
    double variance = steering->bytes_squared / steering->errands - bytes * bytes;
    double covariance = steering->byte_seconds / steering->errands - bytes * seconds;
    double doubt = DOUBTED_SPREAD * DOUBTED_SPREAD * bytes * bytes;
    double slope = (covariance + doubt * seconds / bytes) / (variance + doubt);
    return fmin(fmax(seconds - slope * bytes, 0), MOST_LATENCY * seconds);
}

static uint32_t total_of(struct by_link counts) {
    uint32_t total = 0;
    for (int card = 0; card < MAX_CARDS; card++) total += counts.misses[card];
    return total;
}

double steering_work(uint32_t uses) {
    return 1 + FURTHER_USE * (uses - 1);
}

/* How many times as long as a pinned expert's a link's first copy takes. */
static double first_slowness(const struct layer_misses *misses, const struct conditions *conditions,
                             int card) {
    const struct link *link = &conditions->links[card];
    return misses->staged.misses[card]
               ? fmax(link->bytes_per_second / link->staged_bytes_per_second, 1)
               : 1;
}

/* The link that would be the last to finish, and when; 0 seconds if none has a miss. The main
 * card's is spared `split` of an expert. */
static int last_link(const struct layer_misses *misses, double split,
                     const struct conditions *conditions, double *seconds) {
    int last = 0;
    *seconds = 0;
    for (int card = 0; card < MAX_CARDS; card++) {
        const struct link *link = &conditions->links[card];
        if (!misses->on.misses[card]) continue;
        double slowness = first_slowness(misses, conditions, card);
        double copies = misses->on.misses[card] + misses->staged.misses[card] * (slowness - 1);
        double bytes = (copies - (card ? 0 : split * slowness)) * misses->expert_bytes;
        double end = link->backlog_seconds + bytes / link->bytes_per_second + KERNEL_SECONDS;
        if (end <= *seconds) continue;
        *seconds = end;
        last = card;
    }
    return last;
}

/* Tries shares in turn. The CPU has taken `whole`, which is so much `work`, and the links have the
 * rest. */
struct search {
    const struct conditions *conditions;
    double cpu_seconds; /* for a unit of work */
    double cpu_start;   /* what any work takes besides */
    struct layer_misses rest;
    struct by_link whole;
    double work;
    struct cpu_share best;
    double soonest;
};

static void try_share(struct search *search, double split) {
    double bus, work = search->work + split;
    last_link(&search->rest, split, search->conditions, &bus);
    double end = fmax(work > 0 ? search->cpu_start + work * search->cpu_seconds : 0, bus);
    if (split > 0)
        end += SPLIT_SECONDS + (split < search->rest.splittable ? SPLIT_ROWS_SECONDS : 0);
    if (end >= search->soonest) return;
    search->soonest = end;
    search->best = (struct cpu_share){search->whole, split};
}

/* The main card's link ends last, at `bus`. */
static void try_splits(struct search *search, double bus) {
    double copy = first_slowness(&search->rest, search->conditions, 0) * search->rest.expert_bytes /
                  search->conditions->links[0].bytes_per_second;
    double lead = bus - search->work * search->cpu_seconds - search->cpu_start;
    double even = lead / (copy + search->cpu_seconds);
    if (even > 0 && even < search->rest.splittable) try_share(search, even);
    try_share(search, search->rest.splittable);
}

struct cpu_share steering_cpu_share(const struct steering *steering, struct layer_misses misses,
                                    const struct conditions *conditions) {
    if (steering->mode == DS4P_SWITCH_ON) return (struct cpu_share){.whole = misses.on};
    if (steering->mode == DS4P_SWITCH_OFF || steering->bytes == 0 ||
        conditions->links[0].bytes_per_second == 0)
        return (struct cpu_share){0};
    double latency = cpu_latency(steering);
    double per_byte = (steering->seconds - latency * steering->errands) / steering->bytes;
    struct search search = {.conditions = conditions,
                            .cpu_seconds = per_byte * misses.expert_bytes,
                            .cpu_start = misses.cpu_backlog_seconds + latency + HANDOFF_SECONDS,
                            .rest = misses,
                            .soonest = INFINITY};
    for (uint32_t taken = 0;; taken++) {
        try_share(&search, 0);
        double bus;
        int card = last_link(&search.rest, 0, conditions, &bus);
        if (!search.rest.on.misses[card]) return search.best;
        uint32_t uses = misses.uses ? misses.uses[taken] : 1;
        if (card == 0 && uses == 1 && misses.splittable > 0) try_splits(&search, bus);
        search.rest.on.misses[card]--;
        search.rest.staged.misses[card] -= search.rest.staged.misses[card] > 0;
        search.whole.misses[card]++;
        search.work += steering_work(uses);
    }
}

struct cpu_share steering_assign(struct steering *steering, struct layer_misses misses,
                                 const struct conditions *conditions, double now) {
    struct cpu_share share = steering_cpu_share(steering, misses, conditions);
    if (steering->mode != DS4P_SWITCH_AUTO || conditions->links[0].bytes_per_second == 0 ||
        total_of(misses.on) == 0 || total_of(share.whole) > 0 || share.split > 0)
        return share;
    if (steering->trial_layers == 0 && now >= steering->next_trial_at) {
        steering->trial_layers = TRIAL_LAYERS;
        steering->trial_seconds = 0;
    }
    share.whole.misses[last_link(&misses, 0, conditions, &(double){0})] =
        steering->trial_layers > 0;
    return share;
}

void steering_observe(struct steering *steering, double bytes, double seconds, double now) {
    double kept = exp((steering->observed_at - now) / MEMORY_SECONDS);
    steering->errands = steering->errands * kept + 1;
    steering->bytes_squared = steering->bytes_squared * kept + bytes * bytes;
    steering->byte_seconds = steering->byte_seconds * kept + bytes * seconds;
    steering->bytes = steering->bytes * kept + bytes;
    steering->seconds = steering->seconds * kept + seconds;
    steering->observed_at = now;
    if (steering->trial_layers == 0) return;
    steering->trial_seconds += seconds;
    if (--steering->trial_layers == 0)
        steering->next_trial_at = now + steering->trial_seconds / TRIAL_SHARE;
}
