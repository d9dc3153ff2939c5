#include "runtime/experts/lookahead.h"

#include <math.h>

/* Guessing costs a launch and some bookkeeping in every layer. */
static const double GUESS_SECONDS = 6e-6;

/* While guesses are not acted on, one token in this many still makes them, to keep the score. */
enum { REVIEW_TOKENS = 8 };

void lookahead_lay_out(struct lookahead *lookahead, const struct network *network,
                       struct arena *device, struct arena *shared) {
    lookahead->network = network;
    lookahead->logits = arena_floats(device, 1, network->experts);
    lookahead->weights = arena_floats(device, 1, network->top_k);
    lookahead->predicted = arena_take(shared, network->top_k * sizeof *lookahead->predicted);
}

static void hint(const struct lookahead *lookahead, struct step *step, ds4p_request request) {
    request.size = sizeof request;
    if (request.count > 0 && step_ok(step))
        pager_hint(lookahead->pager, &request, remote_experts_allowed(lookahead->remote, step),
                   &step->error);
}

/* ---- Experts that the token fixes ---- */

enum { MOST_FIXED = DECODE_MAX_TOKENS * ROUTE_MAX_TOP_K };

/* Lists a layer's, each once and in order of first use, and returns how many there are. */
static uint32_t list_fixed(const struct lookahead *lookahead, const struct step *step,
                           uint32_t layer, uint32_t ids[MOST_FIXED]) {
    const uint32_t *chosen = forced_choice(lookahead->forced, layer);
    uint32_t count = 0;
    for (uint32_t use = 0; use < step->tokens * lookahead->network->top_k; use++)
        if (!ids_contain(ids, count, chosen[use])) ids[count++] = chosen[use];
    return count;
}

/* The bus cannot deliver all of these in time, so the CPU's share, the earliest, stays in RAM. */
static struct by_link cpu_share_of_fixed(const struct lookahead *lookahead,
                                         const struct step *step) {
    const struct network *network = lookahead->network;
    const struct remote_experts *remote = lookahead->remote;
    struct by_link misses = {0};
    if (!remote->cpu || !remote_experts_allowed(remote, step)) return misses;
    struct conditions conditions = {0};
    double lead = 0;
    for (uint32_t layer = 0; layer < network->layers; layer++) {
        if (!network->moe[layer].token_experts) continue;
        lead = (layer + 1) * lookahead->layer_device_seconds;
        uint32_t ids[MOST_FIXED], count = list_fixed(lookahead, step, layer, ids);
        struct standing standings[MOST_FIXED];
        conditions = pager_survey(lookahead->pager, layer, ids, count, true, standings);
        for (uint32_t i = 0; i < count; i++)
            misses.misses[standings[i].card] += standings[i].tier != DS4P_TIER_VRAM;
    }
    /* The links work during attention too, and the CPU cannot. */
    for (int card = 0; card < MAX_CARDS; card++) conditions.links[card].backlog_seconds -= lead;
    return steering_cpu_share(
               &remote->steering,
               (struct layer_misses){.on = misses, .expert_bytes = expert_bytes(&network->moe[0])},
               &conditions)
        .whole;
}

static void hint_fixed(const struct lookahead *lookahead, struct step *step) {
    struct by_link for_cpu = cpu_share_of_fixed(lookahead, step);
    for (uint32_t layer = 0; layer < lookahead->network->layers; layer++) {
        if (!lookahead->network->moe[layer].token_experts) continue;
        uint32_t ids[MOST_FIXED], count = list_fixed(lookahead, step, layer, ids);
        struct standing standings[MOST_FIXED];
        bool on_host[MOST_FIXED];
        pager_survey(lookahead->pager, layer, ids, count,
                     remote_experts_allowed(lookahead->remote, step), standings);
        for (uint32_t i = 0; i < count; i++) {
            uint32_t *left = &for_cpu.misses[standings[i].card];
            on_host[i] = standings[i].tier != DS4P_TIER_VRAM && *left > 0;
            *left -= on_host[i];
        }
        hint(lookahead, step,
             (ds4p_request){.layer = layer, .ids = ids, .count = count, .on_host = on_host});
    }
}

/* ---- Whether guessing pays ---- */

/* The mean time a layer has lately spent on a cause. */
static double per_layer(const struct lookahead *lookahead, const struct step *step,
                        enum time_cause cause) {
    double seconds = step->timeline->seconds[cause] - lookahead->seen.seconds[cause];
    return seconds / (REVIEW_TOKENS * lookahead->network->layers);
}

static void review(struct lookahead *lookahead, const struct step *step) {
    const struct steering *steering = &lookahead->remote->steering;
    double copy_speed = lookahead->conditions.links[0].bytes_per_second;
    double read_speed = lookahead->conditions.read_bytes_per_second;
    double bytes = expert_bytes(&lookahead->network->moe[0]);
    double copy = copy_speed > 0 ? bytes / copy_speed : 0;
    double read = read_speed > 0 ? bytes / read_speed : 0;
    double cpu = steering_cpu_seconds(steering, bytes);
    bool cpu_is_quicker = cpu > 0 && (cpu < copy || steering->mode == DS4P_SWITCH_ON);
    double lead =
        per_layer(lookahead, step, TIME_DEVICE) + per_layer(lookahead, step, TIME_CPU_EXPERTS);
    double from_ram = guesses_gain(&lookahead->guesses, DS4P_TIER_RAM,
                                   (struct fetch_costs){copy, lead, cpu_is_quicker ? cpu : copy});
    double from_disk = guesses_gain(
        &lookahead->guesses, DS4P_TIER_DISK,
        (struct fetch_costs){read, lead + per_layer(lookahead, step, TIME_COPIES), read});
    bool pays = fmax(from_ram, 0) + fmax(from_disk, 0) > GUESS_SECONDS;

    /* A copy that would come late is worse than leaving the expert to a quick CPU. */
    uint32_t top_k = lookahead->network->top_k;
    uint32_t in_time =
        cpu_is_quicker && copy > 0 ? fmin(fmax(round(lead / copy), 1), top_k) : top_k;
    lookahead->most[DS4P_TIER_RAM] = pays && from_ram > 0 ? in_time : 0;
    lookahead->most[DS4P_TIER_DISK] = pays && from_disk > 0 ? top_k : 0;
    lookahead->seen = *step->timeline;
}

/* A pass that seems slow has mostly met a hiccup, so the estimate rises only a little at a time. */
static void time_layers(struct lookahead *lookahead, const struct step *step) {
    if (step->phase != DS4P_PHASE_DECODE || step->drafts == step->tokens) return;
    double total = step->timeline->seconds[TIME_DEVICE];
    double latest = (total - lookahead->device_seconds) / lookahead->network->layers;
    lookahead->layer_device_seconds = fmin(latest, 2 * lookahead->layer_device_seconds + 10e-6);
    lookahead->device_seconds = total;
}

void lookahead_begin(struct lookahead *lookahead, struct step *step) {
    lookahead->guessing = false;
    lookahead->guessed_layer = 0;
    /* A long prompt's hints would push out what is resident, for experts that are used once. */
    if (lookahead->mode == DS4P_PREFETCH_OFF || step->tokens > DECODE_MAX_TOKENS) return;
    time_layers(lookahead, step);
    hint_fixed(lookahead, step);
    if (lookahead->mode != DS4P_PREFETCH_AUTO || step->phase != DS4P_PHASE_DECODE || step->drafts)
        return;
    bool reviewing = lookahead->tokens++ % REVIEW_TOKENS == 0;
    if (reviewing) review(lookahead, step);
    bool acting = lookahead->most[DS4P_TIER_RAM] > 0 || lookahead->most[DS4P_TIER_DISK] > 0;
    lookahead->guessing = reviewing || acting;
    lookahead->tokens_acting += acting;
}

/* ---- Guessing ---- */

bool lookahead_wants_guess(const struct lookahead *lookahead, uint32_t layer) {
    return lookahead->guessing && layer + 1 < lookahead->network->layers &&
           !forced_choice(lookahead->forced, layer + 1);
}

static void collect_guesses(struct lookahead *lookahead, const struct step *step, uint32_t layer) {
    const struct network *network = lookahead->network;
    struct standing standings[ROUTE_MAX_TOP_K];
    pager_survey(lookahead->pager, layer, lookahead->predicted, network->top_k,
                 remote_experts_allowed(lookahead->remote, step), standings);
    lookahead->guesses.count = 0;
    for (uint32_t i = 0; i < network->top_k; i++)
        if (standings[i].tier != DS4P_TIER_VRAM)
            guesses_add(&lookahead->guesses, lookahead->predicted[i], standings[i].tier);
    if (lookahead->degradation.on)
        degradation_apply(&lookahead->degradation, &lookahead->guesses, network, lookahead->pager,
                          layer, lookahead->predicted);
    lookahead->guessed_layer = layer;
}

/* A guess from the disk stops in RAM, where being wrong evicts less of value. */
static void hint_guesses(const struct lookahead *lookahead, struct step *step, uint32_t layer) {
    const struct guesses *guesses = &lookahead->guesses;
    uint32_t ids[ROUTE_MAX_TOP_K], taken[DS4P_TIER_DISK + 1] = {0}, count = 0;
    bool on_host[ROUTE_MAX_TOP_K];
    for (uint32_t i = 0; i < guesses->count; i++) {
        ds4p_tier tier = guesses->tiers[i];
        if (taken[tier]++ >= lookahead->most[tier]) continue;
        on_host[count] = tier == DS4P_TIER_DISK;
        ids[count++] = guesses->ids[i];
    }
    hint(lookahead, step,
         (ds4p_request){
             .layer = layer, .ids = ids, .count = count, .on_host = on_host, .is_guess = true});
}

void lookahead_advance(struct lookahead *lookahead, struct step *step, uint32_t layer,
                       const struct expert_groups *groups, const struct standing *standings,
                       const struct conditions *conditions) {
    lookahead->conditions = *conditions;
    if (layer > 0 && lookahead->guessed_layer == layer)
        guesses_score(&lookahead->guesses, groups->ids, standings, groups->count);
    if (!lookahead_wants_guess(lookahead, layer)) return;
    collect_guesses(lookahead, step, layer + 1);
    hint_guesses(lookahead, step, layer + 1);
}
