/* Keeps the experts that will be wanted soonest, by a forecast of each one's chance to be used by
 * the next token. The forecast adds its rates of use over three spans of time to what followed
 * similar tokens (recall.h). Each layer has its own clock, so that the work is spread over a token,
 * and a prompt can be learned layer by layer. */
#include "offload/ranking.h"
#include "offload/recall.h"

#include <math.h>
#include <stdlib.h>

enum { SPANS = 3, LONGEST_SPAN = SPANS - 1, MAX_AWAITED = 64 };

static const struct span {
    float half_life; /* in tokens */
    float weight;
    float renewal; /* a use replaces this part of the rate, so that old favourites lapse sooner */
} spans[SPANS] = {{1, 0.4F, 0}, {8, 0.2F, 0}, {128, 0.6F, 0.1F}};

/* A miss that the CPU computes is copied too if its chance is this many times the victim's. Having
 * just been used, any miss has several times the chance of an ordinary victim. */
static const float ADMISSION = 5;

/* These keep rates clear of denormal numbers, which are slow. */
static const float LEAST_RATE = 1e-20F, LEAST_KEPT = 1e-15F;
/* Above any chance, which as a sum of estimates may pass 1. */
static const float AWAITED_BONUS = 4;

/* Shared by the tiers. */
struct forecast {
    struct policy_shape shape;
    float keep[SPANS], gain[SPANS]; /* for each token, and for each use */
    float *rates[SPANS], *recalled; /* by key */
    float *chances;                 /* by key: their sum */
    uint64_t *clocks;               /* by layer: the token that its rates are up to */
    uint32_t layer;                 /* of the latest use */
    uint64_t predictions;
    struct recall *recall;
};

struct tier {
    struct forecast *forecast;
    bool is_owner;
    struct ranking ranking;
    uint64_t predictions; /* that the ranking has taken in */
    /* Those that entered ahead of their use, and are safe until their layer has had its turn. */
    uint32_t awaited[MAX_AWAITED], awaited_count;
};

/* ---- The forecast ---- */

static void forecast_destroy(struct forecast *forecast) {
    if (!forecast) return;
    recall_destroy(forecast->recall);
    free(forecast->chances);
    free(forecast->clocks);
    free(forecast);
}

static struct forecast *forecast_create(const struct policy_shape *shape) {
    size_t keys = (size_t)shape->layers * shape->experts;
    struct forecast *forecast = calloc(1, sizeof *forecast);
    if (!forecast) return NULL;
    forecast->shape = *shape;
    forecast->chances = calloc((SPANS + 2) * keys, sizeof *forecast->chances);
    forecast->clocks = calloc(shape->layers, sizeof *forecast->clocks);
    forecast->recall = recall_create(shape);
    if (!forecast->chances || !forecast->clocks || !forecast->recall) {
        forecast_destroy(forecast);
        return NULL;
    }
    forecast->recalled = forecast->chances + keys;
    for (int span = 0; span < SPANS; span++) {
        forecast->rates[span] = forecast->chances + (2 + span) * keys;
        forecast->keep[span] = exp2f(-1 / spans[span].half_life);
        forecast->gain[span] = spans[span].weight * (1 - forecast->keep[span]);
    }
    return forecast;
}

static void add_up(struct forecast *forecast, size_t first, size_t count) {
    for (size_t key = first; key < first + count; key++)
        forecast->chances[key] = forecast->rates[0][key] + forecast->rates[1][key] +
                                 forecast->rates[2][key] + forecast->recalled[key];
}

static float kept_after(const struct forecast *forecast, int span, uint64_t tokens) {
    if (tokens < 2) return tokens ? forecast->keep[span] : 1;
    return fmaxf(exp2f(-(float)tokens / spans[span].half_life), LEAST_KEPT);
}

static void advance_layer(struct forecast *forecast, uint32_t layer, uint64_t token) {
    size_t experts = forecast->shape.experts, first = layer * experts;
    for (int span = 0; span < SPANS; span++) {
        float kept = kept_after(forecast, span, token - forecast->clocks[layer]);
        float *rates = forecast->rates[span] + first;
        for (size_t id = 0; id < experts; id++) {
            float rate = rates[id] * kept;
            rates[id] = rate > LEAST_RATE ? rate : 0;
        }
    }
    forecast->clocks[layer] = token;
    add_up(forecast, first, experts);
}

static void learn(struct forecast *forecast, uint32_t layer, uint32_t key, uint64_t token) {
    if (token > forecast->clocks[layer]) advance_layer(forecast, layer, token);
    for (int span = 0; span < SPANS; span++)
        forecast->rates[span][key] =
            forecast->rates[span][key] * (1 - spans[span].renewal) +
            forecast->gain[span] * kept_after(forecast, span, forecast->clocks[layer] - token);
    add_up(forecast, key, 1);
    forecast->layer = layer;
    if (!recall_note(forecast->recall, key, token)) return;
    recall_predict(forecast->recall, forecast->recalled);
    add_up(forecast, 0, (size_t)forecast->shape.layers * forecast->shape.experts);
    forecast->predictions++;
}

/* ---- A tier ---- */

static void destroy(void *state) {
    struct tier *tier = state;
    ranking_free(&tier->ranking);
    if (tier->is_owner) forecast_destroy(tier->forecast);
    free(tier);
}

static void *create(const struct policy_shape *shape, void *above) {
    struct tier *tier = calloc(1, sizeof *tier);
    if (!tier) return NULL;
    tier->is_owner = !above;
    tier->forecast = above ? ((struct tier *)above)->forecast : forecast_create(shape);
    if (tier->forecast && ranking_init(&tier->ranking, shape, tier->forecast->chances)) return tier;
    destroy(tier);
    return NULL;
}

static void enter(void *state, uint32_t pool, uint32_t key, bool cold) {
    (void)pool;
    struct tier *tier = state;
    bool awaited = !cold && tier->awaited_count < MAX_AWAITED;
    if (awaited) tier->awaited[tier->awaited_count++] = key;
    ranking_put(&tier->ranking, key, awaited ? AWAITED_BONUS : 0);
}

static void leave(void *state, uint32_t pool, uint32_t key) {
    (void)pool;
    struct tier *tier = state;
    ranking_remove(&tier->ranking, key);
}

static void stop_awaiting(struct tier *tier, uint32_t end) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < tier->awaited_count; i++) {
        uint32_t key = tier->awaited[i];
        if (key >= end)
            tier->awaited[kept++] = key;
        else if (tier->ranking.bonus[key] == AWAITED_BONUS)
            ranking_put(&tier->ranking, key, 0);
    }
    tier->awaited_count = kept;
}

static void use(void *state, uint32_t pool, uint32_t key, uint64_t token) {
    (void)pool;
    struct tier *tier = state;
    struct forecast *forecast = tier->forecast;
    uint32_t layer = key / forecast->shape.experts;
    if (tier->is_owner) learn(forecast, layer, key, token);
    ranking_touch(&tier->ranking, layer);
    stop_awaiting(tier, (layer + 1) * forecast->shape.experts);
    if (tier->predictions == forecast->predictions) return;
    tier->predictions = forecast->predictions;
    for (layer = 0; layer < forecast->shape.layers; layer++) ranking_touch(&tier->ranking, layer);
}

/* Sets the rate that steady use with this chance would have led to. */
static void expect(void *state, uint32_t key, float chance) {
    const struct tier *tier = state;
    struct forecast *forecast = tier->forecast;
    float lost = 1 - forecast->keep[LONGEST_SPAN] + chance * spans[LONGEST_SPAN].renewal;
    forecast->rates[LONGEST_SPAN][key] = chance * forecast->gain[LONGEST_SPAN] / lost;
    add_up(forecast, key, 1);
}

static double worth(void *state, uint32_t key) {
    const struct tier *tier = state;
    return tier->forecast->chances[key];
}

/* The wait for an expert, in tokens, is 1 / chance, less the part of a token by which its layer's
 * turn comes sooner than that of the layer in hand. The longest wait gives way. */
static uint32_t victim(void *state, uint32_t pool, const bool *pinned) {
    struct tier *tier = state;
    const struct policy_shape *shape = &tier->forecast->shape;
    uint32_t chosen = NO_KEY, layer = tier->forecast->layer;
    double step = 1.0 / shape->layers, longest = -INFINITY;
    float least = INFINITY;
    for (uint32_t back = 0; back < shape->layers;
         back++, layer = (layer ? layer : shape->layers) - 1) {
        if (shape->pool_of_layer[layer] != pool) continue;
        uint32_t key = ranking_least(&tier->ranking, layer, pinned);
        /* Turns only come sooner from here on, so only a lower chance can wait longer. */
        if (key == NO_KEY || ranking_value(&tier->ranking, key) >= least) continue;
        least = ranking_value(&tier->ranking, key);
        double wait = 1 / ((double)least + LEAST_RATE) - back * step;
        if (least >= AWAITED_BONUS) wait -= 1; /* below that of any other */
        if (wait <= longest) continue;
        longest = wait;
        chosen = key;
    }
    return chosen;
}

/* The use in hand has not been learned yet. */
static bool admits(void *state, uint32_t key, uint32_t loser) {
    const struct tier *tier = state;
    const struct forecast *forecast = tier->forecast;
    float chance = forecast->chances[key];
    for (int span = 0; span < SPANS; span++) chance += forecast->gain[span];
    return chance >= ADMISSION * ranking_value(&tier->ranking, loser);
}

const struct policy forecast_policy = {.name = "forecast",
                                       .create = create,
                                       .destroy = destroy,
                                       .enter = enter,
                                       .leave = leave,
                                       .use = use,
                                       .expect = expect,
                                       .worth = worth,
                                       .victim = victim,
                                       .admits = admits};
