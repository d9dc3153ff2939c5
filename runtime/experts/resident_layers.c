#include "runtime/experts/resident_layers.h"

#include "offload/engine_side.h"
#include "runtime/experts/moe.h"
#include "runtime/network/expert_parts.h"

#include <string.h>

void resident_lay_out(struct resident_layers *resident, const struct network *network,
                      struct arena *device, struct arena *shared) {
    size_t table_bytes = network->experts * sizeof(struct expert_place);
    *resident = (struct resident_layers){.sent_are_void = true};
    resident->tables = arena_take(device, network->paged_layers * table_bytes);
    resident->chosen = arena_take(device, PLACED_MAX_USES * sizeof(struct expert_place));
    resident->staging = arena_take(shared, table_bytes);
    resident->sent = arena_take(shared, network->paged_layers * sizeof *resident->sent);
}

/* On the CPU there is no round trip to save. */
static bool suits(const struct step *step, const struct moe_layer *layer) {
    const struct device *device = step->device;
    if (!device || device->info.kind == DEVICE_CPU || device->portable_vectors ||
        step->tokens * step->moe->network->top_k > PLACED_MAX_USES ||
        step->arithmetic != ARITHMETIC_DECODE || step->moe->sweep.active)
        return false;
    for (int part = 0; part < EXPERT_PARTS; part++)
        if (layer->experts[part]->planar.values) return false;
    return step->moe->network->width <= PLACED_MAX_COLS && layer->hidden <= PLACED_MAX_COLS;
}

struct tabling {
    const struct moe_layer *layer;
    struct expert_place *table;
    uintptr_t low_bits;
};

static void enter_place(void *user, uint32_t id, const void *const *parts) {
    struct tabling *tabling = user;
    struct expert_job job = expert_job_of(tabling->layer, id, parts);
    tabling->table[id] = (struct expert_place){job.gate, job.up, job.down, id};
    tabling->low_bits |= (uintptr_t)job.gate | (uintptr_t)job.up | (uintptr_t)job.down;
}

/* The staging is free again once this layer's choice arrives. */
static struct sent_table send_table(struct step *step, uint32_t index, struct expert_place *table) {
    struct moe *moe = step->moe;
    struct tabling tabling = {&moe->network->moe[index], moe->resident.staging, 0};
    uint64_t stamp = pager_resident_stamp(moe->pager, index, enter_place, &tabling);
    if (!stamp || tabling.low_bits % PLACED_ALIGNMENT != 0)
        return (struct sent_table){stamp, false};
    step_move(step, (const float *)tabling.table, (float *)table,
              tabling.layer->count * sizeof *table / sizeof(float));
    return (struct sent_table){stamp, true};
}

void resident_prepare(struct step *step, uint32_t layer, struct route_op *route) {
    struct moe *moe = step->moe;
    struct resident_layers *resident = &moe->resident;
    resident->stamp = 0;
    if (!suits(step, &moe->network->moe[layer])) return;
    uint64_t stamp = pager_resident_stamp(moe->pager, layer, NULL, NULL);
    if (!stamp) return;
    if (resident->sent_are_void)
        memset(resident->sent, 0, moe->network->paged_layers * sizeof *resident->sent);
    struct expert_place *table = resident->tables + (size_t)layer * moe->network->experts;
    struct sent_table *sent = &resident->sent[layer];
    if (sent->stamp != stamp) *sent = send_table(step, layer, table);
    /* After a failure, no one knows which tables have been sent. */
    resident->sent_are_void = !step_ok(step);
    if (!sent->is_usable) return;
    resident->stamp = sent->stamp;
    route->places = table;
    route->chosen_places = resident->chosen;
}

void resident_launch(struct step *step, const struct op *op) {
    const struct resident_layers *resident = &step->moe->resident;
    if (!resident->stamp) return;
    struct op placed = *op;
    placed.experts.places = resident->chosen;
    step_launch(step, &placed);
}

bool resident_has_computed(const struct step *step, uint32_t layer) {
    uint64_t stamp = step->moe->resident.stamp;
    return stamp && stamp == pager_resident_stamp(step->moe->pager, layer, NULL, NULL);
}
