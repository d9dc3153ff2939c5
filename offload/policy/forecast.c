/* Keeps the experts that will be wanted soonest, by a forecast of each one's chance to be used by
 * the next token. The forecast adds its rates of use over three spans of time to what followed
 * similar tokens (recall.h). Each layer has its own clock, so that the work is spread over a token,
 * and a prompt can be learned layer by layer. */
#include "offload/policy/ranking.h"
#include "offload/policy/recall.h"

#include <math.h>
#include <stdlib.h>

enum { SPANS = 3, LONGEST_SPAN = SPANS - 1, MAX_AWAITED = 64 };

static const struct span {
    float half_life; /* in tokens */
    float weight;
    float renewal; /* a use replaces this part of the rate, so that old favourites lapse sooner */
} spans[SPANS] = {{1, 0.4F, 0}, {8, 0.2F, 0}, {128, 0.6F, 0.1F}};

/* A miss that the CPU computes is copied too if its chance is this many times the victim's. The use
 * in hand is left out, since it would put any miss far ahead. */
static const float ADMISSION = 4;

/* An expert is stale once its longest rate is under this part of one use's. How often a layer turns
 * to stale experts is measured over some 200 tokens, and doubted until many have been passed over.
 */
static const float STALE = 0.25F, STALE_KEEP = 0.995F, STALE_DOUBT = 100;

/* These keep rates clear of denormal numbers, which are slow. */
static const float LEAST_RATE = 1e-20F, LEAST_KEPT = 1e-15F;
/* Above any chance, which as a sum of estimates may pass 1. */
static const float AWAITED_BONUS = 4;

struct layer_forecast {
    uint64_t clock;                 /* the token that its rates are up to */
    float stale_uses, stale_offers; /* both fading */
};

/* Shared by the tiers. */
struct forecast {
    struct policy_shape shape;
    float keep[SPANS], gain[SPANS]; /* for each token, and for each use */
    float *rates[SPANS], *recalled; /* by key */
    float *chances;                 /* by key: their sum */
    struct layer_forecast *layers;
    uint32_t layer; /* of the latest use */
    uint64_t predictions;
    struct recall *recall;
};

struct tier {
    struct forecast *forecast;
    bool owns_forecast, is_vram;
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
    free(forecast->layers);
    free(forecast);
}

static struct forecast *forecast_create(const struct policy_shape *shape) {
    size_t keys = (size_t)shape->layers * shape->experts;
    struct forecast *forecast = calloc(1, sizeof *forecast);
    if (!forecast) return NULL;
    forecast->shape = *shape;
    forecast->layer = shape->layers - 1;
    forecast->chances = calloc((SPANS + 2) * keys, sizeof *forecast->chances);
    forecast->layers = calloc(shape->layers, sizeof *forecast->layers);
    forecast->recall = recall_create(shape);
    if (!forecast->chances || !forecast->layers || !forecast->recall) {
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
    for (size_t key = first; key < first + count; key++) {
        float chance = forecast->recalled[key];
        for (int span = 0; span < SPANS; span++) chance += forecast->rates[span][key];
        forecast->chances[key] = chance;
    }
}

static float kept_after(const struct forecast *forecast, int span, uint64_t tokens) {
    if (tokens < 2) return tokens ? forecast->keep[span] : 1;
    return fmaxf(exp2f(-(float)tokens / spans[span].half_life), LEAST_KEPT);
}

static bool is_stale(const struct forecast *forecast, size_t key) {
    return forecast->rates[LONGEST_SPAN][key] < STALE * forecast->gain[LONGEST_SPAN];
}

/* The chance that the layer has shown for any one of its stale experts. */
static float stale_chance(const struct forecast *forecast, uint32_t layer) {
    return forecast->layers[layer].stale_uses /
           (forecast->layers[layer].stale_offers + STALE_DOUBT);
}

static void count_stale(struct forecast *forecast, uint32_t layer) {
    size_t experts = forecast->shape.experts;
    int stale = 0;
    for (size_t id = 0; id < experts; id++) stale += is_stale(forecast, layer * experts + id);
    struct layer_forecast *counts = &forecast->layers[layer];
    counts->stale_offers = fmaxf(counts->stale_offers * STALE_KEEP + (float)stale, LEAST_RATE);
    counts->stale_uses = fmaxf(counts->stale_uses * STALE_KEEP, LEAST_RATE);
}

static void advance_layer(struct forecast *forecast, uint32_t layer, uint64_t token) {
    size_t experts = forecast->shape.experts, first = layer * experts;
    for (int span = 0; span < SPANS; span++) {
        float kept = kept_after(forecast, span, token - forecast->layers[layer].clock);
        float *rates = forecast->rates[span] + first;
        for (size_t id = 0; id < experts; id++) {
            float rate = rates[id] * kept;
            rates[id] = rate > LEAST_RATE ? rate : 0;
        }
    }
    forecast->layers[layer].clock = token;
    count_stale(forecast, layer);
    add_up(forecast, first, experts);
}

static void learn(struct forecast *forecast, uint32_t layer, uint32_t key, uint64_t token) {
    if (token > forecast->layers[layer].clock) advance_layer(forecast, layer, token);
    if (is_stale(forecast, key)) forecast->layers[layer].stale_uses++;
    for (int span = 0; span < SPANS; span++)
        forecast->rates[span][key] =
            forecast->rates[span][key] * (1 - spans[span].renewal) +
            forecast->gain[span] *
                kept_after(forecast, span, forecast->layers[layer].clock - token);
    add_up(forecast, key, 1);
    forecast->layer = layer;
    uint32_t first_for_drafts = forecast->shape.layers - forecast->shape.draft_layers;
    if (layer >= first_for_drafts || !recall_note(forecast->recall, key, token)) return;
    /* A draft head that is not run must lose its slots. */
    for (layer = first_for_drafts; layer < forecast->shape.layers; layer++)
        if (token > forecast->layers[layer].clock) advance_layer(forecast, layer, token);
    recall_predict(forecast->recall, forecast->recalled);
    add_up(forecast, 0, (size_t)forecast->shape.layers * forecast->shape.experts);
    forecast->predictions++;
}

/* ---- A tier ---- */

static void destroy(void *state) {
    struct tier *tier = state;
    ranking_free(&tier->ranking);
    if (tier->owns_forecast) forecast_destroy(tier->forecast);
    free(tier);
}

static void *create(const struct policy_shape *shape, ds4p_tier level, void *first) {
    struct tier *tier = calloc(1, sizeof *tier);
    if (!tier) return NULL;
    tier->owns_forecast = !first;
    tier->is_vram = level == DS4P_TIER_VRAM;
    tier->forecast = first ? ((struct tier *)first)->forecast : forecast_create(shape);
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
    if (tier->owns_forecast) learn(forecast, layer, key, token);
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

/* As much as a use would add. The next prediction, at the token's last layer, takes it away. */
static void shelter(void *state, uint32_t key) {
    struct forecast *forecast = ((const struct tier *)state)->forecast;
    forecast->recalled[key] += forecast->gain[0];
    add_up(forecast, key, 1);
}

static double worth(void *state, uint32_t key) {
    const struct tier *tier = state;
    return tier->forecast->chances[key];
}

/* Keeping an expert until its layer's next turn costs a slot for that long, and gains its chance.
 * The dearest gives way. The layer in hand has chosen already, so its next turn is the farthest.
 * A slower tier's victims are stale, and hundreds of tokens from a use. What matters there is not
 * whose turn is next, but which layers spread their choices widely. */
static uint32_t victim(void *state, uint32_t pool, const bool *pinned) {
    struct tier *tier = state;
    const struct policy_shape *shape = &tier->forecast->shape;
    uint32_t chosen = NO_KEY, in_hand = (tier->forecast->layer + 1) % shape->layers;
    float least = INFINITY, dearest = -INFINITY;
    for (uint32_t wait = shape->layers; wait > 0; wait--) {
        uint32_t layer = in_hand + wait - (in_hand + wait < shape->layers ? 0 : shape->layers);
        if (shape->pool_of_layer[layer] != pool) continue;
        uint32_t key = ranking_least(&tier->ranking, layer, pinned);
        if (key == NO_KEY) continue;
        float chance = ranking_value(&tier->ranking, key);
        if (!tier->is_vram) chance += stale_chance(tier->forecast, layer);
        /* The waits only get shorter, so only a lower chance can be dearer. */
        if (chance >= least) continue;
        least = chance;
        float price =
            tier->is_vram && chance < AWAITED_BONUS ? (float)wait / (chance + LEAST_RATE) : -chance;
        if (price <= dearest) continue;
        dearest = price;
        chosen = key;
    }
    return chosen;
}

/* The use in hand has not been learned yet. */
static bool admits(void *state, uint32_t key, uint32_t loser) {
    const struct tier *tier = state;
    return tier->forecast->chances[key] >= ADMISSION * ranking_value(&tier->ranking, loser);
}

const struct policy forecast_policy = {.name = "forecast",
                                       .create = create,
                                       .destroy = destroy,
                                       .enter = enter,
                                       .leave = leave,
                                       .use = use,
                                       .expect = expect,
                                       .shelter = shelter,
                                       .worth = worth,
                                       .victim = victim,
                                       .admits = admits};
