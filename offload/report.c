/* The counters as JSON. jansson's constructors pass a NULL on, so only the root is checked. */
#include "offload/report.h"

#include "offload/error.h"
#include "offload/state.h"

#include <stdlib.h>
#include <string.h>

enum { REPORT_SCHEMA = 1 };

/* Drops the array if the item is missing. */
static json_t *append(json_t *array, json_t *item) {
    if (!json_array_append_new(array, item)) return array;
    json_decref(array);
    return NULL;
}

static json_t *tally_report(const struct tally *tally) {
    json_int_t vram = (json_int_t)tally->found[DS4P_TIER_VRAM];
    json_int_t ram = (json_int_t)tally->found[DS4P_TIER_RAM];
    json_int_t disk = (json_int_t)tally->found[DS4P_TIER_DISK];
    return json_pack("{sI sI sI sI}", "uses", vram + ram + disk, "vram_hits", vram, "ram_hits", ram,
                     "disk_reads", disk);
}

static json_t *decode_report(const ds4p_pager *pager) {
    struct tally sum = {0};
    for (uint32_t layer = 0; layer < pager->catalog.layers; layer++)
        for (int tier = 0; tier <= DS4P_TIER_DISK; tier++)
            sum.found[tier] += pager->decode[layer].found[tier];
    return tally_report(&sum);
}

static json_t *layers_report(const ds4p_pager *pager) {
    json_t *layers = json_array();
    for (uint32_t layer = 0; layer < pager->catalog.layers; layer++)
        layers = append(layers, tally_report(&pager->decode[layer]));
    return layers;
}

static json_t *traffic_report(struct traffic traffic) {
    return json_pack("{sI sf sf}", "bytes", (json_int_t)traffic.bytes, "busy_s",
                     traffic.busy_seconds, "bytes_per_s", traffic.bytes_per_second);
}

static json_t *tier_report(const ds4p_pager *pager, ds4p_tier tier) {
    const struct slot_table *table = &pager->residency.tables[tier];
    json_int_t used = table->slots;
    for (uint32_t pool = 0; pool < table->pool_count; pool++) used -= table->pools[pool].free;
    return json_pack("{sI sI sI}", "slots", (json_int_t)table->slots, "used_slots", used, "bytes",
                     (json_int_t)budget_of(&pager->budget, tier)->bytes);
}

static json_t *settings_report(const ds4p_pager *pager) {
    const struct catalog *catalog = &pager->catalog;
    // clang-format off
    return json_pack("{ss ss ss sb sb si si si si si}",
        "device", pager->device->info.id,
        "policy", pager->residency.policy->name,
        "io", disk_reader_name(pager->mover.disk),
        "direct_io", files_are_direct(&pager->files),
        "pinned", !fallback_message(&pager->fallbacks, FALLBACK_UNPINNED),
        "vram_slots", (int)pager->budget.plan.vram.slots,
        "ram_slots", (int)pager->budget.plan.ram.slots,
        "layers", (int)catalog->layers,
        "experts", (int)catalog->experts,
        "top_k", (int)catalog->top_k);
    // clang-format on
}

/* A message may quote a path that is not UTF-8, which JSON cannot hold. */
static json_t *message_report(const char *message) {
    json_t *text = json_string(message);
    char *ascii = text ? NULL : strdup(message);
    if (!ascii) return text;
    for (char *c = ascii; *c; c++)
        if (*c & 0x80) *c = '?';
    text = json_string(ascii);
    free(ascii);
    return text;
}

static json_t *fallbacks_report(const struct fallbacks *fallbacks) {
    json_t *messages = json_array();
    for (int kind = 0; kind < FALLBACK_KINDS; kind++) {
        const char *message = fallback_message(fallbacks, kind);
        if (message) messages = append(messages, message_report(message));
    }
    return messages;
}

json_t *pager_report(ds4p_pager *pager) {
    struct mover *mover = &pager->mover;
    pthread_mutex_lock(&mover->lock);
    mover_poll(mover);
    struct traffic copy = lane_traffic(&mover->uploads.lane), read = disk_traffic(mover->disk);
    // clang-format off
    json_t *report = json_pack("{si so so sI sI sI so so s{so so} so so so}",
        "schema", REPORT_SCHEMA,
        "decode", decode_report(pager),
        "prefill", tally_report(&pager->prefill),
        "bytes_copied", (json_int_t)copy.bytes,
        "bytes_read", (json_int_t)read.bytes,
        "bytes_written_back", (json_int_t)mover->write_backs.lane.bytes,
        "copy", traffic_report(copy),
        "read", traffic_report(read),
        "tiers",
            "vram", tier_report(pager, DS4P_TIER_VRAM),
            "ram", tier_report(pager, DS4P_TIER_RAM),
        "layers", layers_report(pager),
        "settings", settings_report(pager),
        "fallbacks", fallbacks_report(&pager->fallbacks));
    // clang-format on
    pthread_mutex_unlock(&mover->lock);
    return report;
}

ds4p_status report_print(json_t *report, char **json, ds4p_error *error) {
    *json = report ? json_dumps(report, JSON_REAL_PRECISION(9)) : NULL;
    json_decref(report);
    return *json ? DS4P_OK : fail_out_of_memory(error);
}

ds4p_status ds4p_pager_report(ds4p_pager *pager, char **json, ds4p_error *error) {
    return report_print(pager_report(pager), json, error);
}
