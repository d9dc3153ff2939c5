/* Decides, once, where every byte goes. */
#pragma once

#include "offload/engine_side.h"
#include "runtime/hardware.h"
#include "runtime/model.h"

/* A prompt cache of this size or more has no limit, and so no room can be set aside for it. */
#define UNLIMITED_CACHE ((uint64_t)INT64_MAX)

struct drafter_share {
    ds4p_drafter drafter;
    uint64_t vram_bytes, ram_bytes, cache_bytes; /* of a model that drafts */
};

/* `options` has been through struct_import(). */
ds4p_status plan_memory(const ds4p_model *model, const struct hardware *hardware,
                        const ds4p_engine_options *options, struct drafter_share share,
                        ds4p_engine_plan *plan, ds4p_error *error);

uint32_t plan_context(uint32_t trained_context, const ds4p_engine_options *options);

/* What to open the pager with, to follow the plan. */
ds4p_pager_options plan_pager_options(const ds4p_engine_plan *plan,
                                      const ds4p_engine_options *options);
void plan_helper_budgets(const ds4p_engine_plan *plan, const ds4p_engine_options *options,
                         struct helper_budget *budgets);

/* What lay_out() is asked for, with scratch for so many tokens. */
struct workspace plan_workspace(const ds4p_engine_plan *plan, const ds4p_engine_options *options,
                                uint32_t batch);
