#include "runtime/drafting/depth.h"

#include "base/bounds.h"

#include <math.h>

/* What a further row is taken to add, until passes have been timed. */
static const double FIRST_ROW_COST = 0.4;
/* Times fade with every pass, so that a depth which did not pay is tried again. */
static const double KEEP = 1 - 1.0 / 64, SINGLE_KEEP = 1 - 1.0 / 16;
/* Single passes that are far apart have each more say, up to this. */
static const double LEAST_SINGLE_KEEP = 0.6;
/* While the cache warms up, single passes keep getting quicker. So they are timed more often after
 * a fall, and at first, when each has more say too. */
static const double FALL = 0.75;
enum { PASSES_AFTER_FALL = 2, MOST_PASSES_UNTIMED = 32, AGE_PER_GAP = 2 };
/* No row costs more than so many single passes. The rest is a stall, and no fault of the drafts. */
static const double MOST_ROW_COST = 1.5;
/* A guess counts as this much of a timed pass. */
static const double GUESS_WEIGHT = 0.5;
/* Drafts must promise this much, as taking them back costs a little too. */
static const double MARGIN = 1.05;

double depth_row_cost(const struct depth *depth) {
    double cost = GUESS_WEIGHT * FIRST_ROW_COST, rows = GUESS_WEIGHT;
    for (uint32_t drafts = 1; drafts <= MOST_DRAFTS; drafts++) {
        cost += depth->costs[drafts] - depth->passes[drafts];
        rows += drafts * depth->passes[drafts];
    }
    return fmax(cost / rows, 0);
}

uint32_t depth_choose(const struct depth *depth, const struct draft *draft) {
    if (depth->single_seconds == 0) return 0;
    uint32_t best = 0;
    double row = depth_row_cost(depth), fastest = MARGIN, kept = 1;
    for (uint32_t drafts = 1; drafts <= draft->count; drafts++) {
        kept += draft->chances[drafts - 1];
        double cost = (depth->costs[drafts] + GUESS_WEIGHT * (1 + row * drafts)) /
                      (depth->passes[drafts] + GUESS_WEIGHT);
        if (kept / cost <= fastest) continue;
        fastest = kept / cost;
        best = drafts;
    }
    return best;
}

double depth_without_stall(const struct depth *depth, uint32_t drafts, double seconds) {
    if (depth->single_seconds == 0) return seconds;
    return fmin(seconds, depth->single_seconds * (2 + MOST_ROW_COST * drafts));
}

static void observe_single(struct depth *depth, double seconds) {
    double untimed = (double)(depth->age - depth->timed_at - 1);
    double keep = fmin(fmax(pow(SINGLE_KEEP, 1 + untimed / 4), LEAST_SINGLE_KEEP),
                       pow((double)depth->timed_at / (double)depth->age, 2));
    /* Nor should a stall flatter drafts for long. */
    double before = fmin(depth->single_seconds, 2 * seconds);
    bool has_fallen = seconds < FALL * depth->single_seconds;
    depth->single_seconds = keep * before + (1 - keep) * seconds;
    uint64_t gap =
        smaller(depth->age / AGE_PER_GAP + 1, has_fallen ? PASSES_AFTER_FALL : MOST_PASSES_UNTIMED);
    depth->timed_at = depth->age;
    depth->due_at = depth->age + gap;
}

void depth_observe(struct depth *depth, uint32_t drafts, double seconds) {
    depth->age++;
    for (uint32_t i = 1; i <= MOST_DRAFTS; i++) {
        depth->costs[i] *= KEEP;
        depth->passes[i] *= KEEP;
    }
    if (drafts == 0) {
        observe_single(depth, seconds);
    } else if (depth->single_seconds > 0) {
        depth->costs[drafts] += seconds / depth->single_seconds;
        depth->passes[drafts]++;
        /* If it was slower than single passes would have been, perhaps they are slower now too. */
        if (seconds > (1 + drafts) * depth->single_seconds) depth->due_at = depth->age;
    }
}
