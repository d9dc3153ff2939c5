/* Plans, opens and closes a pager, and starts its fill and its traces. */
#include "base/error.h"
#include "base/units.h"
#include "machine/devices.h"
#include "offload/cache/popularity.h"
#include "offload/state.h"
#include "offload/transfer/loan.h"

#include <stdlib.h>

/* ---- Planning ---- */

/* `budget` starts zeroed. Free both even if this fails. */
static ds4p_status share_out(struct catalog *catalog, struct budget *budget,
                             const ds4p_layout *layout, const ds4p_pager_options *options,
                             const struct helper_budget *helpers, uint32_t helper_count,
                             ds4p_error *error) {
    TRY(catalog_init(catalog, layout, error));
    TRY(budget_init(budget, catalog, options, error));
    for (uint32_t i = 0; i < helper_count; i++)
        TRY(budget_add_helper(budget, catalog, helpers[i].bytes, helpers[i].slots, error));
    return DS4P_OK;
}

ds4p_status pager_plan_helper(const ds4p_layout *layout, const ds4p_pager_options *options,
                              const struct helper_budget *helpers, uint32_t count,
                              ds4p_tier_plan *plan, ds4p_error *error) {
    struct catalog catalog;
    struct budget budget = {0};
    ds4p_status status = share_out(&catalog, &budget, layout, options, helpers, count, error);
    if (status == DS4P_OK) *plan = budget.helpers[count - 1];
    budget_free(&budget);
    catalog_free(&catalog);
    return status;
}

ds4p_status pager_plan_loan(const ds4p_layout *layout, const ds4p_pager_options *options,
                            uint64_t *bytes, ds4p_error *error) {
    struct catalog catalog;
    struct budget budget = {0};
    ds4p_status status = share_out(&catalog, &budget, layout, options, NULL, 0, error);
    if (status == DS4P_OK) *bytes = loan_limit(&catalog, &budget);
    budget_free(&budget);
    catalog_free(&catalog);
    return status;
}

/* ---- Opening ---- */

static ds4p_status check_own_vram(const ds4p_pager_options *options, ds4p_error *error) {
    if (options->vram && !options->vram_bytes)
        return fail(error, DS4P_INVALID, "`vram` is given without its size. Set `vram_bytes` too.");
    if ((uintptr_t)options->vram % DS4P_VRAM_ALIGNMENT)
        return fail(error, DS4P_INVALID, "`vram` is at %p. Align it to %d bytes.", options->vram,
                    DS4P_VRAM_ALIGNMENT);
    return DS4P_OK;
}

static ds4p_status plan(ds4p_pager *pager, const ds4p_layout *layout,
                        const ds4p_pager_options *options, const struct helper_budget *helpers,
                        uint32_t helper_count, ds4p_error *error) {
    if (options->io != DS4P_IO_AUTO && options->io != DS4P_IO_URING &&
        options->io != DS4P_IO_THREADS)
        return fail(error, DS4P_INVALID, "%d is not a ds4p_io.", (int)options->io);
    TRY(check_own_vram(options, error));
    const struct policy *policy;
    TRY(policy_find(options->policy, &policy, error));
    TRY(share_out(&pager->catalog, &pager->budget, layout, options, helpers, helper_count, error));
    if (!counters_init(&pager->counters, &pager->catalog) ||
        !residency_init(&pager->residency, &pager->catalog, &pager->budget, policy) ||
        !seeding_init(&pager->seeding, &pager->residency))
        return fail_out_of_memory(error);
    TRY(popularity_rank(&pager->residency, options->popularity, &pager->fill_order, error));
    return lending_open(pager, error);
}

static ds4p_status allocate(ds4p_pager *pager, ds4p_device *device, void *own_vram,
                            ds4p_error *error) {
    for (uint32_t store = 0; store < pager->residency.stores; store++) {
        struct device *card = device_of(device_card(device, card_of_store(store)));
        TRY(slabs_allocate(&pager->slabs[store], card, store, &pager->catalog, &pager->budget,
                           store == STORE_MAIN ? own_vram : NULL, error));
        if (card_of_store(store)) slabs_serve(&pager->slabs[STORE_RAM], card);
    }
    for (uint32_t card = 0; card < pager->residency.cards; card++)
        TRY(device_declare_fallbacks(device_card(device, card), &pager->fallbacks, error));
    return DS4P_OK;
}

static ds4p_status set_up(ds4p_pager *pager, ds4p_device *device, const ds4p_layout *layout,
                          const ds4p_pager_options *options, const struct helper_budget *helpers,
                          ds4p_error *error) {
    pager->fallbacks.strict = options->strict;
    pager->fallbacks.on_fallback = options->on_fallback;
    pager->fallbacks.user = options->user;
    TRY(plan(pager, layout, options, helpers,
             helpers ? ds4p_device_describe(device)->helper_count : 0, error));
    ds4p_layout checked = catalog_layout(&pager->catalog, layout);
    TRY(files_open(&pager->files, &checked, &pager->fallbacks, error));
    TRY(allocate(pager, device, options->vram, error));
    TRY(mover_open(&pager->mover, &pager->residency, pager->slabs, &pager->files, options->io,
                   &pager->fallbacks, error));
    pager->fill = (struct fill){.mover = &pager->mover,
                                .topology = topology_of(device),
                                .order = pager->fill_order,
                                .keys = pager->catalog.total_experts,
                                .recorder = &pager->recorder};
    TRY(pressure_start(&pager->pressure, &pager->fill, "", error));
    return fill_prepare_ram(&pager->fill, error);
}

ds4p_status pager_open_for_engine(ds4p_device *device, const ds4p_layout *layout,
                                  const ds4p_pager_options *options,
                                  const struct helper_budget *helpers, bool is_published,
                                  ds4p_pager **pager, ds4p_error *error) {
    *pager = NULL;
    ds4p_layout our_layout;
    ds4p_pager_options our_options;
    TRY(struct_import(&our_layout, sizeof our_layout, layout, error));
    TRY(struct_import(&our_options, sizeof our_options, options, error));
    ds4p_pager *opened = calloc(1, sizeof *opened);
    if (!opened) return fail_out_of_memory(error);
    live_init(&opened->live, (struct report_source){pager_own_report, opened});
    opened->device = device_of(device);
    ds4p_status status = set_up(opened, device, &our_layout, &our_options, helpers, error);
    if (status == DS4P_OK && is_published) status = live_start(&opened->live, error);
    if (status == DS4P_OK)
        *pager = opened;
    else
        ds4p_pager_close(opened);
    return status;
}

ds4p_status ds4p_pager_open(ds4p_device *device, const ds4p_layout *layout,
                            const ds4p_pager_options *options, ds4p_pager **pager,
                            ds4p_error *error) {
    *pager = NULL;
    if (ds4p_device_describe(device)->helper_count)
        return fail(error, DS4P_UNSUPPORTED,
                    "only an engine can use helper cards. Open this pager on one device.");
    return pager_open_for_engine(device, layout, options, NULL, true, pager, error);
}

ds4p_status ds4p_pager_bank(const ds4p_pager *pager, uint32_t layer, uint32_t index,
                            ds4p_bank *bank, ds4p_error *error) {
    const struct catalog *catalog = &pager->catalog;
    TRY(struct_check(bank, error));
    if (!catalog->banks.count)
        return fail(error, DS4P_INVALID, "the layout has no banks. Set its `bank_of_part`.");
    if (layer >= catalog->layers || index >= catalog->banks.count)
        return fail(error, DS4P_INVALID,
                    "there is no bank %u of layer %u: the layout has %u bank%s and %u layer%s.",
                    index, layer, catalog->banks.count, plural(catalog->banks.count),
                    catalog->layers, plural(catalog->layers));
    uint32_t pool = catalog->class_of_layer[layer];
    const struct slab *slab = &pager->slabs[DS4P_TIER_VRAM].list[pool];
    const struct bank_rows *rows = &catalog->classes[pool].rows;
    ds4p_bank ours = {.memory = slab->memory + bank_offset(rows, index, slab->slots),
                      .row_bytes = rows->row_bytes[index],
                      .slots = slab->slots};
    struct_export(bank, &ours, sizeof ours);
    return DS4P_OK;
}

/* ---- The fill, and traces ---- */

void ds4p_pager_start_fill(ds4p_pager *pager) {
    fill_start(&pager->fill);
}

ds4p_status ds4p_pager_wait_fill(ds4p_pager *pager, double seconds, uint64_t *done_bytes,
                                 uint64_t *total_bytes, ds4p_error *error) {
    return fill_wait(&pager->fill, seconds, done_bytes, total_bytes, error);
}

/* The fill may be recording, and the file is opened and closed without the lock. */
static struct recorder exchange_recorder(ds4p_pager *pager, struct recorder recorder) {
    mover_lock(&pager->mover);
    struct recorder former = pager->recorder;
    pager->recorder = recorder;
    mover_unlock(&pager->mover);
    return former;
}

ds4p_status pager_start_trace(ds4p_pager *pager, const char *path, const char *model,
                              ds4p_error *error) {
    if (pager->recorder.file)
        return fail(error, DS4P_INVALID, "a trace is being written already. End it first.");
    struct recorder recorder;
    TRY(recorder_open(&recorder, &pager->residency, path, model, &pager->fallbacks, error));
    exchange_recorder(pager, recorder);
    return DS4P_OK;
}

ds4p_status pager_end_trace(ds4p_pager *pager, ds4p_error *error) {
    if (!pager->recorder.file) return DS4P_OK;
    struct recorder recorder = exchange_recorder(pager, (struct recorder){0});
    return recorder_close(&recorder, error);
}

/* ---- Closing ---- */

void ds4p_pager_close(ds4p_pager *pager) {
    if (!pager) return;
    live_close(&pager->live);
    pressure_stop(&pager->pressure);
    fill_stop(&pager->fill);
    pager_end_trace(pager, NULL);
    mover_close(&pager->mover);
    for (int store = 0; store < MAX_STORES; store++) slabs_free(&pager->slabs[store]);
    files_close(&pager->files);
    lending_close(&pager->lending);
    free(pager->fill_order);
    seeding_free(&pager->seeding);
    residency_free(&pager->residency);
    counters_free(&pager->counters);
    budget_free(&pager->budget);
    catalog_free(&pager->catalog);
    free(pager);
}
