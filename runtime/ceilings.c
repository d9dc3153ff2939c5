/* Adds to the machine's ceilings the one that depends on the model: the CPU's speed on experts. */
#include "machine/ceilings.h"

#include "base/clock.h"
#include "base/error.h"
#include "machine/devices.h"
#include "platform/memory.h"
#include "runtime/model.h"
#include "runtime/network/expert_parts.h"

#include <math.h>
#include <stdlib.h>

enum {
    JOBS = 2, /* about what a layer gives the CPU */
    LAUNCHES = 8,
    MOST_TRIALS = 8,
    ALIGNMENT = 256,
};

static const double ENOUGH_SECONDS = 0.04;

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* Each part follows the one before through the probe, so that none is in a cache. */
static const void *next_part(const struct probe *probe, ds4p_range range, size_t *offset) {
    size_t bytes = aligned(range.bytes);
    if (*offset + bytes + ALIGNMENT > probe->bytes) *offset = ALIGNMENT;
    *offset += bytes;
    return probe->memory + *offset - bytes;
}

static ds4p_status time_launches(const struct probe *probe, const struct moe_layer *layer,
                                 struct device *cpu, struct op *op, double *rate,
                                 ds4p_error *error) {
    ds4p_range ranges[DS4P_MAX_PARTS];
    uint32_t part_count = expert_ranges(layer, 0, ranges);
    size_t offset = ALIGNMENT;
    double deadline = clock_seconds() + ENOUGH_SECONDS;
    for (int trial = 0; trial < MOST_TRIALS && clock_seconds() < deadline; trial++) {
        double start = clock_seconds();
        for (int launch = 0; launch < LAUNCHES; launch++) {
            for (uint32_t i = 0; i < JOBS; i++) {
                const void *parts[DS4P_MAX_PARTS];
                for (uint32_t part = 0; part < part_count; part++)
                    parts[part] = next_part(probe, ranges[part], &offset);
                op->experts.jobs[i] = expert_job_of(layer, 0, parts);
                op->experts.jobs[i].first = i;
                op->experts.jobs[i].count = 1;
            }
            TRY(check_device(cpu->backend->launch(cpu, NULL, op), error));
        }
        *rate = fmax(*rate, LAUNCHES * JOBS * expert_bytes(layer) / (clock_seconds() - start));
    }
    return DS4P_OK;
}

static ds4p_status time_experts(const struct probe *probe, const struct network *network,
                                struct device *cpu, double *rate, ds4p_error *error) {
    const struct moe_layer *layer = &network->moe[network->layers - 1];
    if (expert_bytes(layer) + 3 * ALIGNMENT > (double)probe->bytes) return DS4P_OK;
    struct op op = {.kind = OP_EXPERTS,
                    .arithmetic = ARITHMETIC_DECODE,
                    .experts = {.x = (const float *)probe->memory,
                                .tokens = 1,
                                .top_k = JOBS,
                                .width = network->width,
                                .hidden = layer->hidden,
                                .limit = 1,
                                .job_count = JOBS}};
    expert_set_types(layer, &op.experts);
    size_t scratch_bytes = aligned(op_scratch_bytes(&op));
    char *memory =
        aligned_allocate(ALIGNMENT, scratch_bytes + aligned(sizeof(float) * JOBS * network->width));
    if (!memory) return fail_out_of_memory(error);
    op.scratch = memory;
    op.experts.out = (float *)(memory + scratch_bytes);
    ds4p_status status = time_launches(probe, layer, cpu, &op, rate, error);
    aligned_free(memory);
    return status;
}

static ds4p_status measure_cpu(const struct probe *probe, const ds4p_model *model, double *rate,
                               ds4p_error *error) {
    struct network *network;
    TRY(network_open(model->architecture, model->file, &network, error));
    struct device *host = NULL;
    ds4p_status status = ds4p_device_describe(probe->device)->is_gpu
                             ? device_open_host(probe->device, &host, error)
                             : DS4P_OK;
    if (status == DS4P_OK)
        status = time_experts(probe, network, host ? host : device_of(probe->device), rate, error);
    if (host) host->backend->close(host);
    network_close(network);
    return status;
}

ds4p_status ds4p_model_measure_ceilings(const ds4p_model *model, ds4p_device *device,
                                        const ds4p_ceiling_options *options,
                                        ds4p_ceilings *ceilings, ds4p_error *error) {
    TRY(struct_check(ceilings, error));
    struct probe probe;
    ds4p_ceilings measured = {.size = sizeof measured};
    ds4p_status status = probe_open(&probe, device, options, error);
    if (status == DS4P_OK)
        status = measure_cpu(&probe, model, &measured.cpu_expert_bytes_per_s, error);
    if (status == DS4P_OK) status = probe_measure(&probe, &measured, error);
    probe_close(&probe);
    if (status == DS4P_OK) struct_export(ceilings, &measured, sizeof measured);
    return status;
}
