/* A sampler's options, and the penalties and biases that it applies before a draw. */
#include "runtime/sampling/sampler.h"

#include "base/error.h"
#include "runtime/sampling/draw.h"
#include "runtime/sampling/filtered_draw.h"

#include <math.h>
#include <stdlib.h>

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

ds4p_status sample_allowed(ds4p_sampler *sampler, const float *logits, struct token_filter filter,
                           ds4p_token *token, ds4p_error *error) {
    if (!logits) return fail(error, DS4P_INVALID, "there are no logits. Evaluate a token first.");
    logits = adjust(sampler, logits);
    ds4p_token chosen = sampler_draw(sampler, logits);
    if (chosen < 0)
        return fail(error, DS4P_INVALID,
                    "the model's output is not a number, so its weights are probably damaged. "
                    "Check the file's SHA-256, or download it again.");
    /* A model mostly keeps to what is allowed, so other tokens are seldom tried. */
    if (filter.allows && !filter.allows(filter.user, chosen))
        chosen = sampler_draw_allowed(sampler, logits, filter);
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
