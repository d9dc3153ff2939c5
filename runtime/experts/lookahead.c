#include "runtime/experts/lookahead.h"

#include "base/error.h"
#include "offload/engine_side.h"
#include "runtime/experts/moe.h"

#include <math.h>
#include <stdlib.h>

/* Guessing costs a launch and some bookkeeping in every layer. */
static const double GUESS_SECONDS = 6e-6;

/* While guesses are not acted on, one token in this many still makes them, to keep the score. */
enum { REVIEW_TOKENS = 8 };

ds4p_status lookahead_init(struct lookahead *lookahead, ds4p_prefetch mode, ds4p_error *error) {
    lookahead->mode = mode;
    const char *text = getenv("DS4P_DEGRADE_GUESSES");
    if (!text || !*text) return DS4P_OK;
    char *comma, *end = NULL;
    double recall = strtod(text, &comma), waste = *comma == ',' ? strtod(comma + 1, &end) : -1;
    if (!(recall >= 0 && recall <= 1 && waste >= 0 && waste <= 1) || !end || *end)
        return fail(
            error, DS4P_INVALID,
            "DS4P_DEGRADE_GUESSES must be RECALL,WASTE, each from 0 to 1, such as 0.46,0.4.");
    lookahead->degradation = (struct degradation){.on = true, .recall = recall, .waste = waste};
    return DS4P_OK;
}

void lookahead_lay_out(struct lookahead *lookahead, const struct network *network,
                       struct arena *device, struct arena *shared) {
    lookahead->logits = arena_floats(device, 1, network->experts);
    lookahead->weights = arena_floats(device, 1, network->top_k);
    lookahead->predicted = arena_take(shared, network->top_k * sizeof *lookahead->predicted);
}

static void hint(struct step *step, ds4p_request request) {
    request.size = sizeof request;
    if (request.count > 0 && step_ok(step))
        pager_hint(step->moe->pager, &request, moe_computes_anywhere(step), &step->error);
}

/* ---- Experts that the token fixes ---- */

static struct conditions survey_fixed(struct step *step, uint32_t layer) {
    struct moe *moe = step->moe;
    expert_groups_make(&moe->groups, moe_forced_choice(moe, layer),
                       step->tokens * moe->network->top_k, moe->network->experts);
    return pager_survey(moe->pager, layer, moe->groups.ids, moe->groups.count,
                        moe_computes_anywhere(step), moe->standings);
}

/* The bus cannot deliver all of these in time, so the CPU's share, the earliest, stays in RAM. */
static struct by_link cpu_share_of_fixed(struct step *step) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
    struct by_link misses = {0};
    if (!moe->host.cpu || !moe_computes_anywhere(step)) return misses;
    struct conditions conditions = {0};
    for (uint32_t layer = 0; layer < network->layers; layer++) {
        if (!network->moe[layer].token_experts) continue;
        conditions = survey_fixed(step, layer);
        for (uint32_t i = 0; i < moe->groups.count; i++)
            misses.misses[moe->standings[i].card] += moe->standings[i].tier != DS4P_TIER_VRAM;
    }
    return steering_cpu_share(&moe->host.steering, misses, expert_bytes(&network->moe[0]),
                              &conditions);
}

static void hint_fixed(struct step *step) {
    struct moe *moe = step->moe;
    struct by_link for_cpu = cpu_share_of_fixed(step);
    for (uint32_t layer = 0; layer < moe->network->layers; layer++) {
        if (!moe->network->moe[layer].token_experts) continue;
        survey_fixed(step, layer);
        for (uint32_t i = 0; i < moe->groups.count; i++) {
            uint32_t *left = &for_cpu.misses[moe->standings[i].card];
            moe->on_host[i] = moe->standings[i].tier != DS4P_TIER_VRAM && *left > 0;
            *left -= moe->on_host[i];
        }
        hint(step, (ds4p_request){.layer = layer,
                                  .ids = moe->groups.ids,
                                  .count = moe->groups.count,
                                  .on_host = moe->on_host});
    }
}

/* ---- Whether guessing pays ---- */

/* The mean time a layer has lately spent on a cause. */
static double per_layer(const struct step *step, enum time_cause cause) {
    double seconds = step->timeline->seconds[cause] - step->moe->lookahead.seen.seconds[cause];
    return seconds / (REVIEW_TOKENS * step->moe->network->layers);
}

static void review(struct step *step) {
    struct moe *moe = step->moe;
    struct lookahead *lookahead = &moe->lookahead;
    double copy_speed = lookahead->conditions.links[0].bytes_per_second;
    double read_speed = lookahead->conditions.read_bytes_per_second;
    double bytes = expert_bytes(&moe->network->moe[0]);
    double copy = copy_speed > 0 ? bytes / copy_speed : 0;
    double read = read_speed > 0 ? bytes / read_speed : 0;
    double cpu = steering_cpu_seconds(&moe->host.steering, bytes);
    bool cpu_is_quicker = cpu > 0 && (cpu < copy || moe->host.steering.mode == DS4P_SWITCH_ON);
    double lead = per_layer(step, TIME_DEVICE) + per_layer(step, TIME_CPU_EXPERTS);
    double from_ram = guesses_gain(&lookahead->guesses, DS4P_TIER_RAM,
                                   (struct fetch_costs){copy, lead, cpu_is_quicker ? cpu : copy});
    double from_disk =
        guesses_gain(&lookahead->guesses, DS4P_TIER_DISK,
                     (struct fetch_costs){read, lead + per_layer(step, TIME_COPIES), read});
    bool pays = fmax(from_ram, 0) + fmax(from_disk, 0) > GUESS_SECONDS;

    /* A copy that would come late is worse than leaving the expert to a quick CPU. */
    uint32_t top_k = moe->network->top_k;
    uint32_t in_time =
        cpu_is_quicker && copy > 0 ? fmin(fmax(round(lead / copy), 1), top_k) : top_k;
    lookahead->most[DS4P_TIER_RAM] = pays && from_ram > 0 ? in_time : 0;
    lookahead->most[DS4P_TIER_DISK] = pays && from_disk > 0 ? top_k : 0;
    lookahead->seen = *step->timeline;
}

void lookahead_begin(struct step *step) {
    struct lookahead *lookahead = &step->moe->lookahead;
    lookahead->guessing = false;
    lookahead->guessed_layer = 0;
    /* A long prompt's hints would push out what is resident, for experts that are used once. */
    if (lookahead->mode == DS4P_PREFETCH_OFF || step->tokens > DECODE_MAX_TOKENS) return;
    hint_fixed(step);
    if (lookahead->mode != DS4P_PREFETCH_AUTO || step->phase != DS4P_PHASE_DECODE) return;
    bool reviewing = lookahead->tokens++ % REVIEW_TOKENS == 0;
    if (reviewing) review(step);
    bool acting = lookahead->most[DS4P_TIER_RAM] > 0 || lookahead->most[DS4P_TIER_DISK] > 0;
    lookahead->guessing = reviewing || acting;
    lookahead->tokens_acting += acting;
}

/* ---- Guessing ---- */

bool lookahead_wants_guess(const struct step *step, uint32_t layer) {
    const struct moe *moe = step->moe;
    return moe->lookahead.guessing && layer + 1 < moe->network->layers &&
           !moe_forced_choice(moe, layer + 1);
}

static bool happens(struct degradation *degradation, double chance) {
    return rand_r(&degradation->seed) < chance * RAND_MAX;
}

/* Some expert of the layer that is in this tier and was not predicted, else `id` again. */
static uint32_t wrong_guess(struct moe *moe, uint32_t layer, ds4p_tier tier, uint32_t id) {
    for (uint32_t tries = 0; tries < moe->network->experts; tries++) {
        uint32_t other = (uint32_t)rand_r(&moe->lookahead.degradation.seed) % moe->network->experts;
        if (!ids_contain(moe->lookahead.predicted, moe->network->top_k, other) &&
            ds4p_pager_locate(moe->pager, layer, other) == tier)
            return other;
    }
    return id;
}

static void add_guess(struct guesses *guesses, uint32_t id, ds4p_tier tier) {
    if (guesses->count == ROUTE_MAX_TOP_K || ids_contain(guesses->ids, guesses->count, id)) return;
    guesses->ids[guesses->count] = id;
    guesses->tiers[guesses->count++] = tier;
}

static void collect_guesses(struct step *step, uint32_t layer) {
    struct moe *moe = step->moe;
    struct lookahead *lookahead = &moe->lookahead;
    struct degradation *degradation = &lookahead->degradation;
    struct standing standings[ROUTE_MAX_TOP_K];
    pager_survey(moe->pager, layer, lookahead->predicted, moe->network->top_k,
                 moe_computes_anywhere(step), standings);
    lookahead->guesses.count = 0;
    for (uint32_t i = 0; i < moe->network->top_k; i++) {
        uint32_t id = lookahead->predicted[i];
        ds4p_tier tier = standings[i].tier;
        if (tier == DS4P_TIER_VRAM) continue;
        if (degradation->on && happens(degradation, degradation->recall * degradation->waste))
            add_guess(&lookahead->guesses, wrong_guess(moe, layer, tier, id), tier);
        if (!degradation->on || happens(degradation, degradation->recall))
            add_guess(&lookahead->guesses, id, tier);
    }
    lookahead->guessed_layer = layer;
}

/* A guess from the disk stops in RAM, where being wrong evicts less of value. */
static void hint_guesses(struct step *step, uint32_t layer) {
    const struct lookahead *lookahead = &step->moe->lookahead;
    const struct guesses *guesses = &lookahead->guesses;
    uint32_t ids[ROUTE_MAX_TOP_K], taken[DS4P_TIER_DISK + 1] = {0}, count = 0;
    bool on_host[ROUTE_MAX_TOP_K];
    for (uint32_t i = 0; i < guesses->count; i++) {
        ds4p_tier tier = guesses->tiers[i];
        if (taken[tier]++ >= lookahead->most[tier]) continue;
        on_host[count] = tier == DS4P_TIER_DISK;
        ids[count++] = guesses->ids[i];
    }
    hint(step,
         (ds4p_request){
             .layer = layer, .ids = ids, .count = count, .on_host = on_host, .is_guess = true});
}

void lookahead_advance(struct step *step, uint32_t layer, const struct standing *standings,
                       const struct conditions *conditions) {
    struct moe *moe = step->moe;
    struct lookahead *lookahead = &moe->lookahead;
    lookahead->conditions = *conditions;
    if (layer > 0 && lookahead->guessed_layer == layer)
        guesses_score(&lookahead->guesses, moe->groups.ids, standings, moe->groups.count);
    if (!lookahead_wants_guess(step, layer)) return;
    collect_guesses(step, layer + 1);
    hint_guesses(step, layer + 1);
}
