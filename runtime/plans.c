#include "runtime/plans.h"

#include "base/bounds.h"
#include "base/error.h"
#include "runtime/buffers.h"
#include "runtime/sequence/prompt_cache.h"

/* The most of each budget that a model takes to draft. */
enum { DRAFT_MODEL_SHARE = 3 };

/* A quarter as much as the model's, and beside it: that one decides what a prompt reuses, and so
 * its bits, which no drafter may change. */
static uint64_t drafter_cache_bytes(const ds4p_engine_options *options) {
    uint64_t budget = prompt_cache_budget(options->cache_bytes);
    return budget >= UNLIMITED_CACHE ? UNLIMITED_CACHE : larger(budget / 4, 1);
}

/* `ram_bytes` is the budget for both models, or 0. */
static ds4p_status plan_drafter(const ds4p_model *drafter, const struct hardware *hardware,
                                uint64_t ram_bytes, struct plans *plans) {
    ds4p_engine_options *options = &plans->drafter_options;
    ds4p_engine_plan *plan = &plans->of_drafter;
    /* It takes its own drafts back with the room that lookup would have. */
    struct drafter_share own = {.drafter = DS4P_DRAFTER_LOOKUP};
    TRY(plan_memory(drafter, hardware, options, own, plan, NULL));
    if (!ram_bytes || plan->ram_slot_bytes <= ram_bytes / DRAFT_MODEL_SHARE) return DS4P_OK;
    options->ram_bytes = ram_bytes / DRAFT_MODEL_SHARE + 1;
    return plan_memory(drafter, hardware, options, own, plan, NULL);
}

static ds4p_status plan_draft_model(const ds4p_model *model, const struct hardware *hardware,
                                    const ds4p_engine_options *options, struct plans *plans,
                                    ds4p_error *error) {
    ds4p_engine_plan alone;
    TRY(plan_memory(model, hardware, options, (struct drafter_share){0}, &alone, error));
    struct hardware main_card = *hardware;
    main_card.cards[0].helper_count = 0;
    main_card.available_ram /= DRAFT_MODEL_SHARE;
    plans->drafter_options = (ds4p_engine_options){
        .size = sizeof plans->drafter_options,
        .vram_bytes =
            alone.driver_bytes + (alone.vram_budget - alone.driver_bytes) / DRAFT_MODEL_SHARE,
        .context = alone.context,
        .batch = smaller(alone.batch, (size_t)SHORT_PROMPT_TOKENS * 2),
        .prefetch = options->prefetch,
        .cpu_experts = DS4P_SWITCH_OFF, /* two pools of workers would fight for the cores */
        .io = options->io,
        .strict = options->strict,
        .no_rounding = options->no_rounding,
        .on_fallback = options->on_fallback,
        .user = options->user,
        .draft = DS4P_SWITCH_OFF};
    const ds4p_engine_plan *plan = &plans->of_drafter;
    ds4p_status status = plan_drafter(model->draft_model, &main_card, options->ram_bytes, plans);
    if (status != DS4P_OK && plans->drafter_options.batch > OWN_BATCH) {
        plans->drafter_options.batch = OWN_BATCH;
        status = plan_drafter(model->draft_model, &main_card, options->ram_bytes, plans);
    }
    if (status != DS4P_OK)
        return fail(error, status,
                    "%s does not fit in a third of the memory, which is all that a drafter may "
                    "take. Raise --vram and --ram, lower --ctx, or choose a smaller drafter.",
                    model_file_path(model->draft_model->file));
    /* The model's plan leaves room for this cache, so the drafter's has not. */
    plans->drafter_options.cache_bytes = drafter_cache_bytes(options);
    struct drafter_share share = {DS4P_DRAFTER_MODEL, plan->vram_bytes - plan->driver_bytes,
                                  plan->ram_slot_bytes, plans->drafter_options.cache_bytes};
    return plan_memory(model, hardware, options, share, &plans->own, error);
}

static ds4p_status plan_with(const ds4p_model *model, const struct hardware *hardware,
                             const ds4p_engine_options *options, ds4p_drafter drafter,
                             struct plans *plans, ds4p_error *error) {
    uint32_t context = plan_context(model->info.trained_context, options);
    if (drafter == DS4P_DRAFTER_HEAD &&
        smaller(context, options->batch ? options->batch : context) < DECODE_MAX_TOKENS)
        return fail(error, DS4P_INVALID, "a draft head needs --ctx and --batch of %d or more.",
                    DECODE_MAX_TOKENS);
    if (drafter == DS4P_DRAFTER_MODEL)
        return plan_draft_model(model, hardware, options, plans, error);
    return plan_memory(model, hardware, options, (struct drafter_share){.drafter = drafter},
                       &plans->own, error);
}

ds4p_status plans_make(const ds4p_model *model, const struct hardware *hardware,
                       const ds4p_engine_options *options, struct plans *plans, ds4p_error *error) {
    if ((unsigned)options->draft > DS4P_SWITCH_OFF)
        return fail(error, DS4P_INVALID, "%d is not a ds4p_switch.", (int)options->draft);
    *plans = (struct plans){0};
    ds4p_drafter drafter = options->draft == DS4P_SWITCH_OFF ? DS4P_DRAFTER_NONE
                           : model->draft_model              ? DS4P_DRAFTER_MODEL
                           : model->draft_head               ? DS4P_DRAFTER_HEAD
                                                             : DS4P_DRAFTER_LOOKUP;
    if (drafter != DS4P_DRAFTER_NONE) plans->forgone = model->head_flaw;
    /* What nobody asked for gives way to a model that would not run otherwise. */
    bool is_asked_for = options->draft == DS4P_SWITCH_ON || model->draft_model || model->head_file;
    for (; !is_asked_for && drafter != DS4P_DRAFTER_NONE; drafter--)
        if (plan_with(model, hardware, options, drafter, plans, &plans->forgone) == DS4P_OK)
            return DS4P_OK;
    return plan_with(model, hardware, options, drafter, plans, error);
}

static ds4p_status plan_for_caller(const ds4p_model *model, const struct hardware *hardware,
                                   const ds4p_engine_options *options, ds4p_engine_plan *plan,
                                   ds4p_error *error) {
    TRY(struct_check(plan, error));
    ds4p_engine_options ours;
    TRY(struct_import(&ours, sizeof ours, options, error));
    struct plans made;
    TRY(plans_make(model, hardware, &ours, &made, error));
    struct_export(plan, &made.own, sizeof made.own);
    return DS4P_OK;
}

ds4p_status ds4p_engine_make_plan(const ds4p_model *model, const ds4p_device *device,
                                  const ds4p_engine_options *options, ds4p_engine_plan *plan,
                                  ds4p_error *error) {
    struct hardware hardware = hardware_of(device);
    return plan_for_caller(model, &hardware, options, plan, error);
}

ds4p_status ds4p_engine_make_plan_for(const ds4p_model *model, const ds4p_machine *machine,
                                      const ds4p_engine_options *options, ds4p_engine_plan *plan,
                                      ds4p_error *error) {
    ds4p_machine ours;
    TRY(struct_import(&ours, sizeof ours, machine, error));
    struct hardware hardware;
    TRY(hardware_described(&ours, &hardware, error));
    return plan_for_caller(model, &hardware, options, plan, error);
}
