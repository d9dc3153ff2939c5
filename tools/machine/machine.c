#include "tools/machine/machine.h"

#include "base/json.h"
#include "platform/hardware.h"
#include "tools/io/console.h"

static json_t *describe_host(void) {
    char name[256] = "";
    host_processor_name(name, sizeof name);
    return json_pack("{so sI}", "cpu", report_text(name), "memory_bytes",
                     (json_int_t)host_total_ram(""));
}

json_t *describe_ceilings(const ds4p_ceilings *ceilings) {
    const struct {
        const char *key;
        double value;
    } figures[] = {{"vram_bytes_per_s", ceilings->vram_bytes_per_s},
                   {"copy_bytes_per_s", ceilings->copy_bytes_per_s},
                   {"ram_bytes_per_s", ceilings->ram_bytes_per_s},
                   {"cpu_expert_bytes_per_s", ceilings->cpu_expert_bytes_per_s},
                   {"read_bytes_per_s", ceilings->read_bytes_per_s},
                   {"launch_s", ceilings->launch_s},
                   {"round_trip_s", ceilings->round_trip_s}};
    json_t *described = json_object();
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        if (figures[i].value > 0)
            json_object_set_new(described, figures[i].key, json_real(figures[i].value));
    return described;
}

static json_t *measure_helpers(ds4p_device *device, uint64_t memory_bytes) {
    json_t *helpers = json_array();
    ds4p_device *helper;
    for (uint32_t i = 0; (helper = ds4p_device_helper(device, i)); i++) {
        ds4p_ceiling_options options = {.size = sizeof options, .memory_bytes = memory_bytes};
        ds4p_ceilings ceilings = {.size = sizeof ceilings};
        ds4p_error error;
        if (ds4p_device_measure_ceilings(helper, &options, &ceilings, &error) != DS4P_OK)
            console_complain("warning: the ceilings of %s are unknown: %s",
                             ds4p_device_describe(helper)->id, error.message);
        ceilings.ram_bytes_per_s = 0; /* the host's, and known already */
        json_array_append_new(helpers, describe_ceilings(&ceilings));
    }
    return helpers;
}

static uint32_t slots_of(const ds4p_engine_plan *plan) {
    uint32_t slots = plan->vram_slots + plan->ram_slots;
    for (uint32_t i = 0; i < plan->helper_count; i++) slots += plan->helpers[i].vram_slots;
    return slots;
}

json_t *machine_measure(const ds4p_model *model, ds4p_device *device,
                        const ds4p_engine_plan *plan) {
    const ds4p_model_info *info = ds4p_model_describe(model);
    bool reads_disk =
        !plan ||
        slots_of(plan) <
            info->total_experts + (plan->drafter == DS4P_DRAFTER_HEAD ? info->draft_experts : 0);
    ds4p_ceiling_options options = {.size = sizeof options,
                                    .path = reads_disk && info->is_whole ? info->expert_path : NULL,
                                    .memory_bytes = info->file_bytes};
    uint64_t planned = plan ? plan->weight_bytes + plan->vram_slot_bytes : UINT64_MAX;
    if (planned < options.memory_bytes) options.memory_bytes = planned;

    ds4p_ceilings ceilings = {.size = sizeof ceilings};
    ds4p_error error;
    if (ds4p_model_measure_ceilings(model, device, &options, &ceilings, &error) != DS4P_OK)
        console_complain("warning: this machine's ceilings are unknown: %s", error.message);
    for (uint32_t i = 0; plan && i < plan->helper_count; i++)
        if (plan->helpers[i].vram_slot_bytes < options.memory_bytes)
            options.memory_bytes = plan->helpers[i].vram_slot_bytes;
    return json_pack("{so so so}", "host", describe_host(), "ceilings",
                     describe_ceilings(&ceilings), "helper_ceilings",
                     measure_helpers(device, options.memory_bytes));
}
