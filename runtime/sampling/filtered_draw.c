#include "runtime/sampling/filtered_draw.h"

#include "runtime/sampling/draw.h"

#include <string.h>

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
        const struct candidate *best = candidates_keep_likeliest(kept, &count, most, INFINITY);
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
    return -log1p(-sampler_uniform(sampler));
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
                earliest =
                    -log1p(sampler_uniform(sampler) * expm1(-rates[i] * earliest)) / rates[i];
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
        struct tally unrefused =
            sampler_weigh_tokens(sampler, sampler->adjusted, survey->peak, bar, 1);
        if (ahead >= top_p * unrefused.mass || survey->asked_from < -NEGLIGIBLE) return false;
        ask_down_to(survey, survey->asked_from - (float)stride);
    }
    return true;
}

ds4p_token sampler_draw_allowed(ds4p_sampler *sampler, const float *logits,
                                struct token_filter filter) {
    const ds4p_sampler_options *options = &sampler->options;
    if (options->temperature > 0 && options->top_k > 0) {
        keep_allowed(sampler, logits, filter, options->top_k, sampler_reach(options));
        return sampler_draw(sampler, sampler->adjusted);
    }
    ds4p_token best = likeliest_allowed(logits, sampler->vocabulary, filter);
    if (best < 0 || options->temperature == 0) return best;
    struct survey survey = {sampler, filter, best, logits[best], .asked_from = INFINITY};
    for (uint32_t i = 0; i < sampler->vocabulary; i++)
        sampler->adjusted[i] = logits[i] > survey.peak ? -INFINITY : logits[i];
    struct candidate drawn = {fmaxf(-sampler_reach(options), logf(options->min_p)), INT32_MAX};
    /* All that is less likely than a token outside the nucleus is outside it too. */
    do drawn = race(&survey, drawn);
    while (has_top_p(options) && drawn.token != best && !is_in_nucleus(&survey, drawn));
    return drawn.token;
}
