/* Decides, once, where every byte goes. */
#pragma once

#include "runtime/model.h"

/* `options` has been through struct_import(). The network is laid out, for measuring only. */
ds4p_status plan_make(const ds4p_model *model, struct network *network,
                      const ds4p_device_info *device, uint64_t available_ram,
                      const ds4p_engine_options *options, ds4p_engine_plan *plan,
                      ds4p_error *error);

/* The VRAM that opening the device took: all that was in use by then, up to what a driver's context
 * can plausibly be. */
uint64_t plan_context_bytes(const ds4p_device_info *device);

/* What to open the pager with, to follow the plan. */
ds4p_pager_options plan_pager_options(const ds4p_engine_plan *plan,
                                      const ds4p_engine_options *options);
