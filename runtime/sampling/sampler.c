/* Chooses the next token from a row of logits. */
#include "runtime/sampling/sampler.h"

#include "base/error.h"
#include "base/list.h"
#include "kernels/arithmetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* This far below the best, in nats, a million tokens together are less likely than 2^-23. */
static const float NEGLIGIBLE = 30;
/* More than rounding moves a difference of logits that is not negligible. */
static const float ROUNDING = 0.001f;

/* A vocabulary is large enough to cost a twentieth of a token's time, so it is taken in runs, by
 * loops that the compiler vectorises. */
enum { RUN = 64, LANES = 8 };

struct candidate {
    float logit; /* relative to the best */
    ds4p_token token;
};

struct tally {
    size_t count;
    double mass;
};

struct leaning {
    uint32_t times_chosen;
    float bias;
};

struct ds4p_sampler {
    ds4p_sampler_options options;
    uint32_t vocabulary;
    uint64_t state;
    float *adjusted;          /* the logits after penalties, biases and a filter */
    struct leaning *leanings; /* for each token; NULL without penalties or biases */
    double *run_masses;       /* for each run of candidates */
    LIST(ds4p_token) counted; /* by the penalties, if they have a window */
    struct candidate candidates[];
};

static ds4p_status check_options(const ds4p_sampler_options *options, ds4p_error *error) {
    if (!(options->temperature >= 0 && isfinite(options->temperature)))
        return fail(error, DS4P_INVALID, "the temperature is %g; it must be 0 or more.",
                    options->temperature);
    if (!(options->top_p >= 0 && options->top_p <= 1 && options->min_p >= 0 && options->min_p <= 1))
        return fail(error, DS4P_INVALID, "top-p is %g and min-p %g; each must be from 0 to 1.",
                    options->top_p, options->min_p);
    if (!(options->repeat_penalty >= 0 && isfinite(options->repeat_penalty) &&
          isfinite(options->presence_penalty) && isfinite(options->frequency_penalty)))
        return fail(error, DS4P_INVALID,
                    "penalties must be finite, and the repeat penalty must not be negative.");
    return DS4P_OK;
}

static ds4p_status count_for_penalties(ds4p_sampler *sampler, ds4p_token token, ds4p_error *error) {
    size_t window = sampler->options.penalty_window;
    if (!sampler->leanings) return DS4P_OK;
    if (window > 0 && !list_push(&sampler->counted, token)) return fail_out_of_memory(error);
    sampler->leanings[token].times_chosen++;
    if (sampler->counted.count > window)
        sampler->leanings[sampler->counted.items[sampler->counted.count - window - 1]]
            .times_chosen--;
    return DS4P_OK;
}

static ds4p_status prepare_adjustments(ds4p_sampler *sampler, ds4p_error *error) {
    ds4p_sampler_options *options = &sampler->options;
    sampler->adjusted = calloc(sampler->vocabulary, sizeof *sampler->adjusted);
    sampler->run_masses = calloc(sampler->vocabulary / RUN + 1, sizeof *sampler->run_masses);
    if (!sampler->adjusted || !sampler->run_masses) return fail_out_of_memory(error);
    if (options->repeat_penalty == 0) options->repeat_penalty = 1;
    if (options->repeat_penalty == 1 && options->presence_penalty == 0 &&
        options->frequency_penalty == 0 && options->bias_count == 0)
        return DS4P_OK;
    sampler->leanings = calloc(sampler->vocabulary, sizeof *sampler->leanings);
    if (!sampler->leanings) return fail_out_of_memory(error);
    for (size_t i = 0; options->biases && i < options->bias_count; i++) {
        ds4p_bias bias = options->biases[i];
        if ((uint32_t)bias.token >= sampler->vocabulary || !(bias.bias < INFINITY))
            return fail(error, DS4P_INVALID,
                        "token %d cannot have a bias of %g. This model's ids are 0 to %u.",
                        bias.token, bias.bias, sampler->vocabulary - 1);
        sampler->leanings[bias.token].bias += bias.bias;
    }
    for (size_t i = 0; options->earlier && i < options->earlier_count; i++) {
        if ((uint32_t)options->earlier[i] >= sampler->vocabulary)
            return fail(error, DS4P_INVALID,
                        "`earlier` has the token %d. This model's ids are 0 to %u.",
                        options->earlier[i], sampler->vocabulary - 1);
        TRY(count_for_penalties(sampler, options->earlier[i], error));
    }
    options->biases = NULL;
    options->earlier = NULL;
    return DS4P_OK;
}

ds4p_status ds4p_sampler_open(uint32_t vocabulary, const ds4p_sampler_options *options,
                              ds4p_sampler **sampler, ds4p_error *error) {
    ds4p_sampler_options ours;
    *sampler = NULL;
    TRY(struct_import(&ours, sizeof ours, options, error));
    TRY(check_options(&ours, error));
    if (vocabulary == 0) return fail(error, DS4P_INVALID, "there are no tokens to sample from.");
    *sampler = malloc(sizeof **sampler + vocabulary * sizeof(struct candidate));
    if (!*sampler) return fail_out_of_memory(error);
    **sampler = (ds4p_sampler){.options = ours, .vocabulary = vocabulary, .state = ours.seed};
    ds4p_status status = prepare_adjustments(*sampler, error);
    if (status != DS4P_OK) {
        ds4p_sampler_close(*sampler);
        *sampler = NULL;
    }
    return status;
}

void ds4p_sampler_close(ds4p_sampler *sampler) {
    if (!sampler) return;
    free(sampler->adjusted);
    free(sampler->run_masses);
    free(sampler->leanings);
    free(sampler->counted.items);
    free(sampler);
}

/* In [0, 1), by SplitMix64, so that a seed means the same on every machine. */
static double uniform(ds4p_sampler *sampler) {
    uint64_t bits = sampler->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static size_t run_end(size_t first, size_t count) {
    return count - first < RUN ? count : first + RUN;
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

/* exp(x) to five digits, for x up to 0; or 0 far below that. Unlike expf(), it vectorises. */
static inline float odds(float x) {
    static const float ROUNDER = 0x1.8p23f;
    float twos = x * 0x1.715476p+0f, shifted = twos + ROUNDER;
    float r = (twos - (shifted - ROUNDER)) * 0x1.62e43p-1f;
    float series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120)))));
    uint32_t in_range = -(uint32_t)(x > -80);
    return float_from_bits((float_bits(series) + (float_bits(shifted) << 23)) & in_range);
}

static bool likelier(struct candidate a, struct candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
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

/* Of the first `count` logits, which are relative to the best. It leaves their odds in `run`. */
static double run_mass(float run[RUN], size_t count, float temperature) {
    float lanes[LANES] = {0};
    for (size_t i = count; i < RUN; i++) run[i] = -INFINITY;
    for (size_t i = 0; i < RUN; i++) run[i] = odds(run[i] / temperature);
    for (size_t i = 0; i < RUN; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += run[i + lane];
    double sum = 0;
    for (size_t lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

/* These two also leave each run's mass in `run_masses`. */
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
static struct tally weigh_tokens(ds4p_sampler *sampler, const float *logits, float peak, float bar,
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

/* Keeps the likeliest candidates: `most` of them, or as few as reach the mass `enough`. A heap
 * orders only those that are kept, which end up at the end of the array. */
static struct candidate *keep_likeliest(struct candidate *all, size_t *count, size_t most,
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

/* Tokens within `reach` of the peak are above this. */
static float bar_below(float peak, float reach) {
    return nextafterf(peak - reach, -INFINITY);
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
        const struct candidate *best = keep_likeliest(all, &count, top_k, INFINITY);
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
    *target = uniform(sampler) * all.mass;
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
        skip_runs(sampler, weigh_tokens(sampler, logits, peak, bar, temperature), &target);
    size_t at = 0, chosen = 0;
    for (; skipped >= RUN; at += RUN) skipped -= count_above(logits, at, at + RUN, bar);
    for (; skipped > 0; at++) skipped -= logits[at] > bar;
    for (; at < sampler->vocabulary && target >= 0; at++)
        if (logits[at] > bar) target -= odds((logits[chosen = at] - peak) / temperature);
    return (ds4p_token)chosen;
}

static bool has_top_p(const ds4p_sampler_options *options) {
    return options->top_p > 0 && options->top_p < 1;
}

/* How far below the best a token can be and still matter. */
static float reach_of(const ds4p_sampler_options *options) {
    float reach = NEGLIGIBLE * fmaxf(options->temperature, 1);
    return options->min_p > 0 && !has_top_p(options) ? fminf(reach, -logf(options->min_p)) : reach;
}

static ds4p_token draw(ds4p_sampler *sampler, const float *logits, float peak) {
    const ds4p_sampler_options *options = &sampler->options;
    float reach = reach_of(options);
    struct tally all = {0};
    if (options->top_k == 0 && has_top_p(options)) {
        all = weigh_tokens(sampler, logits, peak, bar_below(peak, reach), 1);
        reach = fminf(reach, ROUNDING - nucleus_floor(all, options->top_p));
    } else if (options->top_k == 0 && options->min_p == 0) {
        return pick_token(sampler, logits, peak, bar_below(peak, reach));
    }
    struct candidate *kept = sampler->candidates;
    size_t count = gather(sampler, logits, peak, reach);
    if (options->top_k > 0 && options->top_k < count)
        kept = keep_likeliest(kept, &count, options->top_k, INFINITY);
    if (has_top_p(options)) {
        if (options->top_k > 0) all = weigh_candidates(sampler, kept, count, 1);
        count = keep_from(kept, count, nucleus_floor(all, options->top_p));
        kept = keep_likeliest(kept, &count, count, options->top_p * all.mass);
    }
    if (options->min_p > 0) count = keep_from(kept, count, logf(options->min_p));
    return pick_candidate(sampler, kept, count);
}

static const float *adjust(ds4p_sampler *sampler, const float *logits) {
    const ds4p_sampler_options *options = &sampler->options;
    if (!sampler->leanings) return logits;
    for (uint32_t i = 0; i < sampler->vocabulary; i++) {
        struct leaning leaning = sampler->leanings[i];
        float logit = logits[i];
        if (leaning.times_chosen > 0) {
            logit = logit > 0 ? logit / options->repeat_penalty : logit * options->repeat_penalty;
            logit -= options->presence_penalty +
                     options->frequency_penalty * (float)leaning.times_chosen;
        }
        sampler->adjusted[i] = logit + leaning.bias;
    }
    return sampler->adjusted;
}

/* Negative if the logits are no distribution. */
static ds4p_token choose(ds4p_sampler *sampler, const float *logits) {
    ds4p_token best = likeliest(logits, sampler->vocabulary);
    return best >= 0 && sampler->options.temperature > 0 ? draw(sampler, logits, logits[best])
                                                         : best;
}

/* Asks only about tokens that would be among the `most` likeliest that are allowed, and within
 * `reach` of the best. Gives the others no chance in `adjusted`. */
static void keep_allowed(ds4p_sampler *sampler, const float *logits, struct token_filter filter,
                         size_t most, float reach) {
    struct candidate *kept = sampler->candidates;
    size_t count = 0;
    float bar = -INFINITY;
    for (uint32_t i = 0; i < sampler->vocabulary; i++) {
        float logit = logits[i];
        bool is_kept = logit > bar && filter.allows(filter.user, (ds4p_token)i);
        sampler->adjusted[i] = is_kept ? logit : -INFINITY;
        if (!is_kept) continue;
        if (logit - reach > bar) bar = bar_below(logit, reach);
        kept[count++] = (struct candidate){logit, (ds4p_token)i};
        if (count < 2 * most) continue;
        const struct candidate *best = keep_likeliest(kept, &count, most, INFINITY);
        memmove(kept, best, count * sizeof *kept);
        bar = fmaxf(bar, kept->logit);
    }
}

static ds4p_token likeliest_allowed(const float *logits, uint32_t count,
                                    struct token_filter filter) {
    ds4p_token best = -1;
    float peak = -INFINITY;
    for (uint32_t i = 0; i < count; i++)
        if (logits[i] > peak && filter.allows(filter.user, (ds4p_token)i))
            peak = logits[best = (ds4p_token)i];
    return best;
}

/* What is known of the tokens after a refusal. Those found to be refused have no chance in
 * `adjusted`. */
struct survey {
    ds4p_sampler *sampler;
    struct token_filter filter;
    ds4p_token best; /* of those allowed */
    float peak;
    float asked_from;     /* all from here up, relative to the peak, have been asked about */
    struct tally allowed; /* those of them that are, which are listed in `candidates` */
};

static double exponential(ds4p_sampler *sampler) {
    return -log1p(-uniform(sampler));
}

/* Each token likelier than `floor` has a time, exponential at the rate of its odds. The earliest is
 * a draw by those odds, and only a token that would take the lead has to be asked about. The mass
 * to pass before the next such token is drawn too (Efraimidis and Spirakis's exponential jumps). */
static struct candidate race(const struct survey *survey, struct candidate floor) {
    ds4p_sampler *sampler = survey->sampler;
    const float *logits = sampler->adjusted, peak = survey->peak;
    struct candidate leader = {0, survey->best};
    double earliest = exponential(sampler), jump = exponential(sampler) / earliest;
    for (size_t first = 0; first < sampler->vocabulary; first += RUN) {
        size_t length = run_end(first, sampler->vocabulary) - first;
        float rates[RUN];
        for (size_t i = 0; i < length; i++) rates[i] = logits[first + i] - peak;
        double mass = run_mass(rates, length, sampler->options.temperature);
        if (jump >= mass) {
            jump -= mass;
            continue;
        }
        for (size_t i = 0; i < length; i++) {
            if (!((jump -= rates[i]) < 0)) continue;
            struct candidate runner = {logits[first + i] - peak, (ds4p_token)(first + i)};
            if (likelier(runner, floor) && runner.token != survey->best &&
                survey->filter.allows(survey->filter.user, runner.token)) {
                earliest = -log1p(uniform(sampler) * expm1(-rates[i] * earliest)) / rates[i];
                leader = runner;
            }
            jump = exponential(sampler) / earliest;
        }
    }
    return leader;
}

static void ask_down_to(struct survey *survey, float least) {
    ds4p_sampler *sampler = survey->sampler;
    float *logits = sampler->adjusted, peak = survey->peak, most = survey->asked_from;
    /* Listing them first, with no branch, lets the processor work on several questions at once. */
    struct candidate *band = sampler->candidates + survey->allowed.count;
    size_t count = 0, room = sampler->vocabulary - survey->allowed.count;
    for (uint32_t i = 0; i < sampler->vocabulary && count < room; i++) {
        float logit = logits[i] - peak;
        band[count] = (struct candidate){logit, (ds4p_token)i};
        count += (logit >= least) & (logit < most);
    }
    for (size_t i = 0; i < count; i++) {
        if (survey->filter.allows(survey->filter.user, band[i].token)) {
            survey->allowed.mass += odds(band[i].logit);
            sampler->candidates[survey->allowed.count++] = band[i];
        } else {
            logits[band[i].token] = -INFINITY;
        }
    }
    survey->asked_from = fminf(survey->asked_from, least);
}

/* Whether the allowed tokens likelier than `drawn` hold less than top-p of the mass of all that are
 * allowed. It asks about ever less likely ones, until the rest cannot change the answer. */
static bool is_in_nucleus(struct survey *survey, struct candidate drawn) {
    ds4p_sampler *sampler = survey->sampler;
    float top_p = sampler->options.top_p;
    ask_down_to(survey, drawn.logit);
    double ahead = 0;
    for (size_t i = 0; i < survey->allowed.count; i++)
        if (likelier(sampler->candidates[i], drawn)) ahead += odds(sampler->candidates[i].logit);
    for (int stride = 1; ahead >= top_p * survey->allowed.mass; stride++) {
        float bar = bar_below(survey->peak, NEGLIGIBLE);
        struct tally unrefused = weigh_tokens(sampler, sampler->adjusted, survey->peak, bar, 1);
        if (ahead >= top_p * unrefused.mass || survey->asked_from < -NEGLIGIBLE) return false;
        ask_down_to(survey, survey->asked_from - (float)stride);
    }
    return true;
}

/* As choose() would if the other tokens were not there. */
static ds4p_token choose_allowed(ds4p_sampler *sampler, const float *logits,
                                 struct token_filter filter) {
    const ds4p_sampler_options *options = &sampler->options;
    if (options->temperature > 0 && options->top_k > 0) {
        keep_allowed(sampler, logits, filter, options->top_k, reach_of(options));
        return choose(sampler, sampler->adjusted);
    }
    ds4p_token best = likeliest_allowed(logits, sampler->vocabulary, filter);
    if (best < 0 || options->temperature == 0) return best;
    struct survey survey = {sampler, filter, best, logits[best], .asked_from = INFINITY};
    for (uint32_t i = 0; i < sampler->vocabulary; i++)
        sampler->adjusted[i] = logits[i] > survey.peak ? -INFINITY : logits[i];
    struct candidate drawn = {fmaxf(-reach_of(options), logf(options->min_p)), INT32_MAX};
    /* All that is less likely than a token outside the nucleus is outside it too. */
    do drawn = race(&survey, drawn);
    while (has_top_p(options) && drawn.token != best && !is_in_nucleus(&survey, drawn));
    return drawn.token;
}

ds4p_status sample_allowed(ds4p_sampler *sampler, const float *logits, struct token_filter filter,
                           ds4p_token *token, ds4p_error *error) {
    if (!logits) return fail(error, DS4P_INVALID, "there are no logits. Evaluate a token first.");
    logits = adjust(sampler, logits);
    ds4p_token chosen = choose(sampler, logits);
    if (chosen < 0)
        return fail(error, DS4P_INVALID,
                    "the model's output is not a number, so its weights are probably damaged. "
                    "Check the file's SHA-256, or download it again.");
    /* A model mostly keeps to what is allowed, so other tokens are seldom tried. */
    if (filter.allows && !filter.allows(filter.user, chosen))
        chosen = choose_allowed(sampler, logits, filter);
    if (chosen < 0)
        return fail(error, DS4P_UNSUPPORTED,
                    "no token of this model can continue the reply as its schema requires. "
                    "Simplify the schema.");
    *token = chosen;
    return count_for_penalties(sampler, chosen, error);
}

uint32_t sampler_vocabulary(const ds4p_sampler *sampler) {
    return sampler->vocabulary;
}

ds4p_status ds4p_sample(ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                        ds4p_error *error) {
    return sample_allowed(sampler, logits, (struct token_filter){0}, token, error);
}
