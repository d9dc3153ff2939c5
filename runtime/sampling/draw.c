#include "runtime/sampling/draw.h"

#include <string.h>

/* More than rounding moves a difference of logits that is not negligible. */
static const float ROUNDING = 0.001f;

double sampler_uniform(ds4p_sampler *sampler) {
    uint64_t bits = sampler->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* NaN counts as above. */
static bool any_above(const float *logits, size_t first, size_t end, float bar) {
    int found = 0;
    for (size_t i = first; i < end; i++) found |= !(logits[i] <= bar);
    return found;
}

static size_t count_above(const float *logits, size_t first, size_t end, float bar) {
    unsigned count = 0;
    for (size_t i = first; i < end; i++) count += logits[i] > bar;
    return count;
}

/* The first of the likeliest tokens, or -1 if the logits are no distribution. */
static ds4p_token likeliest(const float *logits, uint32_t count) {
    size_t best = 0;
    float peak = -INFINITY;
    for (size_t first = 0; first < count; first += RUN) {
        size_t end = run_end(first, count);
        if (!any_above(logits, first, end, peak)) continue;
        for (size_t i = first; i < end; i++) {
            if (logits[i] <= peak) continue;
            if (isnan(logits[i])) return -1;
            best = i;
            peak = logits[i];
        }
    }
    return isfinite(peak) ? (ds4p_token)best : -1;
}

static void sift_down(struct candidate *heap, size_t count, size_t at) {
    struct candidate moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && likelier(heap[child + 1], heap[child])) child++;
        if (!likelier(heap[child], moving)) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* It also leaves each run's mass in `run_masses`. */
static struct tally weigh_candidates(ds4p_sampler *sampler, const struct candidate *candidates,
                                     size_t count, float temperature) {
    struct tally tally = {.count = count};
    for (size_t first = 0; first < count; first += RUN) {
        float run[RUN];
        size_t length = run_end(first, count) - first;
        for (size_t i = 0; i < length; i++) run[i] = candidates[first + i].logit;
        tally.mass += sampler->run_masses[first / RUN] = run_mass(run, length, temperature);
    }
    return tally;
}

/* The same, to the bit, for the tokens above `bar`. Listing them first would double the time. */
struct tally sampler_weigh_tokens(ds4p_sampler *sampler, const float *logits, float peak, float bar,
                                  float temperature) {
    struct tally tally = {0};
    float waiting[2 * RUN] = {0};
    double *masses = sampler->run_masses;
    for (size_t first = 0; first < sampler->vocabulary; first += RUN) {
        size_t end = run_end(first, sampler->vocabulary), at = tally.count % RUN;
        size_t above = count_above(logits, first, end, bar);
        tally.count += above;
        if (above == RUN) {
            for (size_t i = 0; i < RUN; i++) waiting[at + i] = logits[first + i] - peak;
            at += RUN;
        } else if (above > 0) {
            for (size_t i = first; i < end; i++) {
                waiting[at] = logits[i] - peak;
                at += logits[i] > bar;
            }
        }
        if (at < RUN) continue;
        tally.mass += *masses++ = run_mass(waiting, RUN, temperature);
        memcpy(waiting, waiting + RUN, RUN * sizeof *waiting);
    }
    tally.mass += *masses = run_mass(waiting, tally.count % RUN, temperature);
    return tally;
}

struct candidate *candidates_keep_likeliest(struct candidate *all, size_t *count, size_t most,
                                            double enough) {
    size_t left = *count;
    for (size_t i = left / 2; i-- > 0;) sift_down(all, left, i);
    for (double kept = 0; left > 0 && *count - left < most && kept < enough;) {
        struct candidate best = all[0];
        all[0] = all[--left];
        sift_down(all, left, 0);
        all[left] = best;
        if (isfinite(enough)) kept += odds(best.logit); /* else they may be above the peak */
    }
    *count -= left;
    return all + left;
}

static size_t keep_from(struct candidate *candidates, size_t count, float least) {
    size_t passed = 0;
    for (size_t i = 0; i < count; i++) {
        candidates[passed] = candidates[i];
        passed += candidates[passed].logit >= least;
    }
    return passed;
}

/* Lists the tokens that are within `reach` of the peak and might be among the top k. */
static size_t gather(ds4p_sampler *sampler, const float *logits, float peak, float reach) {
    struct candidate *all = sampler->candidates;
    size_t count = 0, top_k = sampler->options.top_k;
    float bar = bar_below(peak, reach);
    for (size_t first = 0; first < sampler->vocabulary; first += RUN) {
        size_t end = run_end(first, sampler->vocabulary);
        if (!any_above(logits, first, end, bar)) continue;
        for (size_t i = first; i < end; i++) {
            all[count] = (struct candidate){logits[i] - peak, (ds4p_token)i};
            count += logits[i] > bar;
        }
        if (top_k == 0 || count < 4 * top_k) continue;
        const struct candidate *best = candidates_keep_likeliest(all, &count, top_k, INFINITY);
        memmove(all, best, count * sizeof *all);
        bar = logits[all[0].token];
    }
    return count;
}

/* Tokens below this hold, all together, less than top-p leaves out. They need no ordering. */
static float nucleus_floor(struct tally all, float top_p) {
    return (float)log((1 - top_p) * all.mass / (double)(2 * all.count));
}

/* Draws a share of the mass just weighed, and takes from it the runs that it passes. Gives how many
 * tokens those had. */
static size_t skip_runs(ds4p_sampler *sampler, struct tally all, double *target) {
    const double *runs = sampler->run_masses;
    size_t skipped = 0;
    *target = sampler_uniform(sampler) * all.mass;
    for (; skipped + RUN < all.count && *target >= runs[skipped / RUN]; skipped += RUN)
        *target -= runs[skipped / RUN];
    return skipped;
}

static ds4p_token pick_candidate(ds4p_sampler *sampler, const struct candidate *kept,
                                 size_t count) {
    float temperature = sampler->options.temperature;
    double target;
    size_t chosen =
        skip_runs(sampler, weigh_candidates(sampler, kept, count, temperature), &target);
    while (chosen + 1 < count && (target -= odds(kept[chosen].logit / temperature)) >= 0) chosen++;
    return kept[chosen].token;
}

static ds4p_token pick_token(ds4p_sampler *sampler, const float *logits, float peak, float bar) {
    float temperature = sampler->options.temperature;
    double target;
    size_t skipped =
        skip_runs(sampler, sampler_weigh_tokens(sampler, logits, peak, bar, temperature), &target);
    size_t at = 0, chosen = 0;
    for (; skipped >= RUN; at += RUN) skipped -= count_above(logits, at, at + RUN, bar);
    for (; skipped > 0; at++) skipped -= logits[at] > bar;
    for (; at < sampler->vocabulary && target >= 0; at++)
        if (logits[at] > bar) target -= odds((logits[chosen = at] - peak) / temperature);
    return (ds4p_token)chosen;
}

float sampler_reach(const ds4p_sampler_options *options) {
    float reach = NEGLIGIBLE * fmaxf(options->temperature, 1);
    return options->min_p > 0 && !has_top_p(options) ? fminf(reach, -logf(options->min_p)) : reach;
}

static ds4p_token draw(ds4p_sampler *sampler, const float *logits, float peak) {
    const ds4p_sampler_options *options = &sampler->options;
    float reach = sampler_reach(options);
    struct tally all = {0};
    if (options->top_k == 0 && has_top_p(options)) {
        all = sampler_weigh_tokens(sampler, logits, peak, bar_below(peak, reach), 1);
        reach = fminf(reach, ROUNDING - nucleus_floor(all, options->top_p));
    } else if (options->top_k == 0 && options->min_p == 0) {
        return pick_token(sampler, logits, peak, bar_below(peak, reach));
    }
    struct candidate *kept = sampler->candidates;
    size_t count = gather(sampler, logits, peak, reach);
    if (options->top_k > 0 && options->top_k < count)
        kept = candidates_keep_likeliest(kept, &count, options->top_k, INFINITY);
    if (has_top_p(options)) {
        if (options->top_k > 0) all = weigh_candidates(sampler, kept, count, 1);
        count = keep_from(kept, count, nucleus_floor(all, options->top_p));
        kept = candidates_keep_likeliest(kept, &count, count, options->top_p * all.mass);
    }
    if (options->min_p > 0) count = keep_from(kept, count, logf(options->min_p));
    return pick_candidate(sampler, kept, count);
}

ds4p_token sampler_draw(ds4p_sampler *sampler, const float *logits) {
    ds4p_token best = likeliest(logits, sampler->vocabulary);
    return best >= 0 && sampler->options.temperature > 0 ? draw(sampler, logits, logits[best])
                                                         : best;
}
