#include "tools/session/context.h"

enum {
    LONG_CONTEXT = 131072,
    AGENT_CONTEXT = 32768, /* an agent's tools and instructions alone may take half of it */
    STATE_SHARE = 8,       /* beyond that, the context gets this fraction of VRAM at most */
};

ds4p_engine_plan affordable_plan(const struct session *session, const ds4p_machine *machine) {
    const ds4p_model *model = session->model;
    uint32_t trained = ds4p_model_describe(model)->trained_context;
    ds4p_engine_options options = session->options;
    for (options.context = trained < LONG_CONTEXT ? trained : LONG_CONTEXT;
         options.context > session->plan.context; options.context /= 2) {
        ds4p_engine_plan plan = {.size = sizeof plan};
        ds4p_status status =
            machine ? ds4p_engine_make_plan_for(model, machine, &options, &plan, NULL)
                    : ds4p_engine_make_plan(model, session->device, &options, &plan, NULL);
        if (status == DS4P_OK && (options.context <= AGENT_CONTEXT ||
                                  plan.state_bytes <= plan.vram_budget / STATE_SHARE))
            return plan;
    }
    return session->plan;
}
