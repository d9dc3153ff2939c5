/* Chooses the next token from a row of logits. */
#include "runtime/sampler.h"

#include "offload/error.h"

#include <math.h>
#include <stdlib.h>

/* This far below the best, in nats, a million tokens together are less likely than 2^-23. */
static const float NEGLIGIBLE = 30;

struct candidate {
    float logit; /* relative to the best */
    ds4p_token token;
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

static ds4p_status prepare_adjustments(ds4p_sampler *sampler, ds4p_error *error) {
    ds4p_sampler_options *options = &sampler->options;
    sampler->adjusted = calloc(sampler->vocabulary, sizeof *sampler->adjusted);
    if (!sampler->adjusted) return fail_out_of_memory(error);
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
    options->biases = NULL;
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
    free(sampler->leanings);
    free(sampler);
}

/* In [0, 1), by SplitMix64, so that a seed means the same on every machine. */
static double uniform(ds4p_sampler *sampler) {
    uint64_t bits = sampler->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* The first of the likeliest tokens, or -1 if the logits are no distribution. */
static ds4p_token likeliest(const float *logits, uint32_t count) {
    uint32_t best = 0;
    float peak = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        if (logits[i] <= peak) continue;
        if (isnan(logits[i])) return -1;
        best = i;
        peak = logits[i];
    }
    return isfinite(peak) ? (ds4p_token)best : -1;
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

static double mass(const struct candidate *candidates, size_t count, float temperature) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += expf(candidates[i].logit / temperature);
    return sum;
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
        kept += expf(best.logit);
    }
    *count -= left;
    return all + left;
}

static ds4p_token draw(ds4p_sampler *sampler, const float *logits, float peak) {
    const ds4p_sampler_options *options = &sampler->options;
    struct candidate *kept = sampler->candidates;
    size_t count = 0;
    float reach = NEGLIGIBLE * fmaxf(options->temperature, 1);
    for (uint32_t i = 0; i < sampler->vocabulary; i++)
        if (logits[i] - peak >= -reach)
            kept[count++] = (struct candidate){logits[i] - peak, (ds4p_token)i};

    if (options->top_k > 0 && options->top_k < count)
        kept = keep_likeliest(kept, &count, options->top_k, INFINITY);
    if (options->top_p > 0 && options->top_p < 1)
        kept = keep_likeliest(kept, &count, count, options->top_p * mass(kept, count, 1));
    if (options->min_p > 0) {
        size_t passed = 0;
        float least = logf(options->min_p);
        for (size_t i = 0; i < count; i++)
            if (kept[i].logit >= least) kept[passed++] = kept[i];
        count = passed;
    }

    double target = uniform(sampler) * mass(kept, count, options->temperature);
    size_t chosen = 0;
    while (chosen + 1 < count && (target -= expf(kept[chosen].logit / options->temperature)) >= 0)
        chosen++;
    return kept[chosen].token;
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

ds4p_status sample_allowed(ds4p_sampler *sampler, const float *logits, struct token_filter filter,
                           ds4p_token *token, ds4p_error *error) {
    if (!logits) return fail(error, DS4P_INVALID, "there are no logits. Evaluate a token first.");
    logits = adjust(sampler, logits);
    ds4p_token chosen = choose(sampler, logits);
    if (chosen < 0)
        return fail(error, DS4P_INVALID,
                    "the model's output is not a number, so its weights are probably damaged. "
                    "Check the file's SHA-256, or download it again.");
    /* A model mostly keeps to what is allowed, so the whole vocabulary is seldom tried. */
    if (filter.allows && !filter.allows(filter.user, chosen)) {
        for (uint32_t i = 0; i < sampler->vocabulary; i++)
            sampler->adjusted[i] =
                filter.allows(filter.user, (ds4p_token)i) ? logits[i] : -INFINITY;
        chosen = choose(sampler, sampler->adjusted);
    }
    if (chosen < 0)
        return fail(error, DS4P_UNSUPPORTED,
                    "no token of this model can continue the reply as its schema requires. "
                    "Simplify the schema.");
    if (sampler->leanings) sampler->leanings[chosen].times_chosen++;
    *token = chosen;
    return DS4P_OK;
}

ds4p_status ds4p_sample(ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                        ds4p_error *error) {
    return sample_allowed(sampler, logits, (struct token_filter){0}, token, error);
}
