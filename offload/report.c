/* The counters as JSON. jansson's constructors pass a NULL on, so only the root is checked. */
#include "offload/counters/uses.h"
#include "offload/state.h"

#include <stdlib.h>
#include <string.h>

static json_t *uses_report(const ds4p_pager *pager, uint32_t first_layer, uint32_t end) {
    struct tally sum = {0};
    for (uint32_t layer = first_layer; layer < end; layer++)
        for (int tier = 0; tier <= DS4P_TIER_DISK; tier++)
            sum.found[tier] += pager->counters.layers[layer].found[tier];
    return report_uses(sum.found);
}

static json_t *layers_report(const ds4p_pager *pager) {
    json_t *layers = json_array();
    for (uint32_t layer = 0; layer < pager->catalog.model_layers; layer++)
        layers = report_append(layers, report_uses(pager->counters.layers[layer].found));
    return layers;
}

static json_t *traffic_report(struct traffic traffic) {
    return json_pack("{sI sf sf}", "bytes", (json_int_t)traffic.bytes, "busy_s",
                     traffic.busy_seconds, "bytes_per_s", traffic.bytes_per_second);
}

/* All the cards' together. Their links may be busy at once, so the rate is one link's, on average.
 */
static struct traffic total_uploads(const struct mover *mover) {
    struct traffic total = {0};
    double timed_bytes = 0;
    for (uint32_t card = 0; card < mover->residency->cards; card++) {
        struct traffic traffic = lane_traffic(&mover->ports[card].uploads.lane);
        total.bytes += traffic.bytes;
        total.busy_seconds += traffic.busy_seconds;
        timed_bytes += traffic.busy_seconds * traffic.bytes_per_second;
    }
    if (total.busy_seconds > 0) total.bytes_per_second = timed_bytes / total.busy_seconds;
    return total;
}

static uint64_t total_written_back(const struct mover *mover) {
    uint64_t bytes = 0;
    for (uint32_t card = 0; card < mover->residency->cards; card++)
        bytes += lane_traffic(&mover->ports[card].write_backs.lane).bytes;
    return bytes;
}

struct occupancy {
    json_int_t slots, used, lent, bytes;
};

static void add_store(struct occupancy *sum, const ds4p_pager *pager, uint32_t store) {
    const struct slot_table *table = &pager->residency.tables[store];
    if (pager->residency.dropped[card_of_store(store)]) return;
    for (const struct pool *pool = table->pools; pool < table->pools + table->pool_count; pool++) {
        sum->slots += pool->slots;
        sum->used += pool->slots - pool->free - pool->withdrawn;
        sum->lent += pool->withdrawn;
    }
    sum->bytes += (json_int_t)budget_of(&pager->budget, store)->bytes;
}

static json_t *occupancy_report(struct occupancy sum) {
    return json_pack("{sI sI sI sI}", "slots", sum.slots, "used_slots", sum.used, "lent_slots",
                     sum.lent, "bytes", sum.bytes);
}

static json_t *tier_report(const ds4p_pager *pager, ds4p_tier tier) {
    struct occupancy sum = {0};
    for (uint32_t store = 0; store < pager->residency.stores; store++)
        if (tier_of_store(store) == tier) add_store(&sum, pager, store);
    return occupancy_report(sum);
}

static json_t *card_report(const ds4p_pager *pager, uint32_t card) {
    const struct device_info *info = &pager->slabs[store_of_card(card)].device->info;
    struct occupancy own = {0};
    add_store(&own, pager, store_of_card(card));
    // clang-format off
    return report_merge(occupancy_report(own), json_pack("{ss so ss sb si so so}",
        "id", info->id,
        "name", report_text(info->name),
        "architecture", info->architecture,
        "dropped", pager->residency.dropped[card],
        "slowness", (int)pager->residency.slowness[card],
        "decode", report_card_tally(&pager->counters.cards[card]),
        "copy", traffic_report(lane_traffic(&pager->mover.ports[card].uploads.lane))));
    // clang-format on
}

static json_t *cards_report(const ds4p_pager *pager) {
    json_t *cards = json_array();
    for (uint32_t card = 0; card < pager->residency.cards; card++)
        cards = report_append(cards, card_report(pager, card));
    return cards;
}

static json_t *ram_report(const ds4p_pager *pager) {
    const struct slab *slabs = pager->slabs[DS4P_TIER_RAM].list;
    uint64_t pinned = 0;
    for (const struct slab *slab = slabs; slab < slabs + pager->mover.ready_slabs; slab++)
        if (!slab->given_back && slab->pinned) pinned += slab_bytes(slab);
    json_t *report = tier_report(pager, DS4P_TIER_RAM);
    json_object_set_new(report, "pinned_bytes", json_integer((json_int_t)pinned));
    return report;
}

bool pager_reads_by_uring(const ds4p_pager *pager) {
    return strcmp(disk_reader_name(pager->mover.disk), "uring") == 0;
}

struct pager_modes pager_modes(const ds4p_pager *pager) {
    return (struct pager_modes){.io = disk_reader_name(pager->mover.disk),
                                .direct_io = files_are_direct(&pager->files),
                                .pinned = !fallback_message(&pager->fallbacks, FALLBACK_UNPINNED) &&
                                          !fallback_message(&pager->fallbacks, FALLBACK_PIN_LIMIT),
                                .fallbacks = &pager->fallbacks};
}

static json_t *settings_report(const ds4p_pager *pager) {
    struct pager_modes modes = pager_modes(pager);
    const struct catalog *catalog = &pager->catalog;
    // clang-format off
    return json_pack("{ss ss ss sb sb si si si si si si}",
        "device", pager->device->info.id,
        "policy", pager->residency.policy->name,
        "io", modes.io,
        "direct_io", modes.direct_io,
        "pinned", modes.pinned,
        "vram_slots", (int)pager->budget.plan.vram.slots,
        "ram_slots", (int)pager->budget.plan.ram.slots,
        "layers", (int)catalog->model_layers,
        "experts", (int)catalog->experts,
        "total_experts", (int)catalog->model_experts,
        "top_k", (int)catalog->top_k);
    // clang-format on
}

static json_t *fallbacks_report(const struct fallbacks *fallbacks) {
    json_t *messages = json_array();
    for (int kind = 0; kind < FALLBACK_KINDS; kind++) {
        const char *message = fallback_message(fallbacks, kind);
        if (message) messages = report_append(messages, report_text(message));
    }
    return messages;
}

static json_t *prefetches_report(const struct prefetches *prefetches) {
    uint64_t judged = prefetches->useful + prefetches->late + prefetches->wasted;
    return json_pack("{sI sI sI sI sI}", "issued", (json_int_t)prefetches->issued, "useful",
                     (json_int_t)prefetches->useful, "late", (json_int_t)prefetches->late, "wasted",
                     (json_int_t)prefetches->wasted, "pending",
                     (json_int_t)(prefetches->issued - judged));
}

static json_t *curve_report(const struct reuse *reuse) {
    uint64_t misses = 0;
    for (int bin = 0; bin < REUSE_BINS; bin++) misses += reuse->bins[bin];
    json_t *points = report_append(json_array(), json_integer((json_int_t)misses));
    for (uint32_t bin = 0; bin * reuse->bin_slots < reuse->keys; bin++)
        points = report_append(points, json_integer((json_int_t)(misses -= reuse->bins[bin])));
    return json_pack("{si so}", "step_slots", (int)reuse->bin_slots, "misses", points);
}

static char tier_mark(const ds4p_pager *pager, uint32_t key) {
    return "vrd"[residency_locate(&pager->residency, key)];
}

static char heat_mark(const ds4p_pager *pager, uint32_t key) {
    uint32_t uses = pager->counters.reuse.entries[key].uses;
    return "0123456789abcdefghijklmnopqrstuvw"[uses ? 32 - __builtin_clz(uses) : 0];
}

/* A string for each layer, with a character for each expert. */
static json_t *marks_report(const ds4p_pager *pager, char (*mark)(const ds4p_pager *, uint32_t)) {
    uint32_t experts = pager->catalog.experts;
    char *row = malloc(experts);
    json_t *rows = row ? json_array() : NULL;
    for (uint32_t layer = 0; rows && layer < pager->catalog.model_layers; layer++) {
        uint32_t count = pager->catalog.experts_of_layer[layer];
        for (uint32_t id = 0; id < count; id++) row[id] = mark(pager, layer * experts + id);
        rows = report_append(rows, json_stringn_nocheck(row, count));
    }
    free(row);
    return rows;
}

static json_t *details_report(ds4p_pager *pager) {
    struct counters *counters = &pager->counters;
    counters_settle(counters, &pager->residency);
    // clang-format off
    return json_pack("{so so s{so so} s{sf sI sf}}",
        "prefetches", prefetches_report(&counters->prefetches),
        "miss_curve", curve_report(&counters->reuse),
        "map",
            "tiers", marks_report(pager, tier_mark),
            "heat", marks_report(pager, heat_mark),
        "counting",
            "decode_s", counters->seconds,
            "updates", (json_int_t)pager->live.updates,
            "updates_s", pager->live.update_seconds);
    // clang-format on
}

json_t *pager_own_report(void *handle) {
    ds4p_pager *pager = handle;
    struct mover *mover = &pager->mover;
    mover_lock(mover);
    mover_poll(mover);
    struct traffic copy = total_uploads(mover), read = disk_traffic(mover->disk);
    // clang-format off
    json_t *report = json_pack("{si so so so sI sI sI so so s{so so} so si so so so}",
        "schema", REPORT_SCHEMA,
        "decode", uses_report(pager, 0, pager->catalog.model_layers),
        "draft", uses_report(pager, pager->catalog.model_layers, pager->catalog.layers),
        "prefill", report_uses(pager->counters.prefill.found),
        "bytes_copied", (json_int_t)copy.bytes,
        "bytes_read", (json_int_t)read.bytes,
        "bytes_written_back", (json_int_t)total_written_back(mover),
        "copy", traffic_report(copy),
        "read", traffic_report(read),
        "tiers",
            "vram", tier_report(pager, DS4P_TIER_VRAM),
            "ram", ram_report(pager),
        "cards", cards_report(pager),
        "leases", (int)pager->lending.open_leases,
        "layers", layers_report(pager),
        "settings", settings_report(pager),
        "fallbacks", fallbacks_report(&pager->fallbacks));
    // clang-format on
    json_t *details = details_report(pager);
    mover_unlock(mover);
    return report_merge(report, details);
}

void pager_add_engine_report(ds4p_pager *pager, json_t *(*report)(void *engine), void *engine) {
    live_set_engine(&pager->live, (struct report_source){report, engine});
}

void ds4p_pager_extend_report(ds4p_pager *pager, ds4p_report_extension *extension, void *user) {
    live_set_extension(&pager->live, extension, user);
}

ds4p_status ds4p_pager_report(ds4p_pager *pager, char **json, ds4p_error *error) {
    return report_print(live_report(&pager->live), json, error);
}

void ds4p_pager_count_uses(ds4p_pager *pager, uint64_t *uses) {
    mover_lock(&pager->mover);
    memcpy(uses, pager->counters.uses,
           (size_t)pager->catalog.model_layers * pager->catalog.experts * sizeof *uses);
    mover_unlock(&pager->mover);
}
