#include "tools/session/context.h"

#include "base/bounds.h"
#include "base/units.h"

enum {
    LONG_CONTEXT = 131072,
    AGENT_CONTEXT = 32768, /* an agent's tools and instructions alone may take half of it */
    STATE_SHARE = 8,       /* beyond that, the context gets this fraction of VRAM at most */
};

static bool try_plan(const struct session *session, const ds4p_machine *machine,
                     const ds4p_engine_options *options, ds4p_engine_plan *plan) {
    const ds4p_model *model = session->model;
    *plan = (ds4p_engine_plan){.size = sizeof *plan};
    return (machine
                ? ds4p_engine_make_plan_for(model, machine, options, plan, NULL)
                : ds4p_engine_make_plan(model, session->device, options, plan, NULL)) == DS4P_OK;
}

ds4p_engine_plan affordable_plan(const struct session *session, const ds4p_machine *machine,
                                 uint64_t cache_bytes) {
    uint32_t trained = ds4p_model_describe(session->model)->trained_context;
    ds4p_engine_options options = session->options;
    ds4p_engine_plan plan;
    options.cache_bytes = cache_bytes;
    for (options.context = session->settings->context.given ? 0 : smaller(trained, LONG_CONTEXT);
         options.context > session->plan.context; options.context /= 2)
        if (try_plan(session, machine, &options, &plan) &&
            (options.context <= AGENT_CONTEXT ||
             plan.state_bytes <= plan.vram_budget / STATE_SHARE))
            return plan;
    options.context = session->plan.context;
    return try_plan(session, machine, &options, &plan) ? plan : session->plan;
}

void review_cache_room(const struct session *session, const ds4p_machine *machine) {
    const ds4p_engine_plan *plan = &session->plan;
    uint64_t room = less(machine ? machine->available_ram_bytes : ds4p_available_ram(),
                         plan->ram_slot_bytes + plan->host_vram_bytes +
                             plan->draft_model_ram_bytes + plan->draft_model_cache_bytes);
    if (session->cache_bytes > room && session->cache_bytes != ENDLESS_CACHE)
        console_complain("warning: --cache-ram is %s, but the model leaves %s of RAM. Lower it, or "
                         "memory will run short as the cache fills.",
                         format_size((double)session->cache_bytes).text,
                         format_size((double)room).text);
}
