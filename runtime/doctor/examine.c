/* Tries a device for `doctor`: every kernel, and a small pager. docs/doctor.md has the keys. */
#include "base/error.h"
#include "ds4pager/engine.h"
#include "machine/advice.h"
#include "machine/devices.h"
#include "offload/engine_side.h"
#include "platform/process.h"
#include "runtime/doctor/kernel_check.h"
#include "runtime/doctor/pinning.h"

#include <sys/stat.h>

/* Enough to tell pinning from a memlock limit, which is most often 8 MiB. */
enum { TRIAL_RAM_BYTES = 32 << 20, TRIAL_EXPERT_BYTES = 1 << 20, TRIAL_EXPERTS = 256 };

/* ---- Kernels ---- */

struct findings {
    struct check_tally tally;
    json_t *failures;
};

static void on_result(void *user, const struct check_result *result) {
    struct findings *findings = user;
    check_tally_add(&findings->tally, result);
    if (result->passed) return;
    json_array_append_new(findings->failures, json_pack("{ss so}", "name", result->name, "flaw",
                                                        report_text(result->flaw)));
}

static ds4p_status check_all(struct device *device, const char *variant, json_t *runs,
                             struct check_tally *tally, ds4p_error *error) {
    struct findings findings = {.failures = json_array()};
    struct check_scope scope = {.types = UINT64_MAX, .on_result = on_result, .user = &findings};
    device_fault fault = check_kernels(device, &scope);
    *tally = findings.tally;
    json_array_append_new(runs,
                          json_pack("{ss ss si so}", "device", device->info.id, "variant", variant,
                                    "cases", (int)tally->cases, "failures", findings.failures));
    return check_device(fault, error);
}

static ds4p_status examine_cpu(struct device *cpu, json_t *runs, json_t *advice,
                               ds4p_error *error) {
    struct check_tally tally;
    TRY(check_all(cpu, cpu->info.architecture, runs, &tally, error));
    if (tally.failures)
        advice_add(advice, ADVICE_PROBLEM,
                   "The CPU's %s kernels are wrong. Set DS4P_CPU_ISA=scalar, and please report "
                   "this.",
                   cpu->info.architecture);
    return DS4P_OK;
}

static ds4p_status examine_gpu(struct device *gpu, json_t *runs, json_t *advice,
                               ds4p_error *error) {
    struct check_tally fast, portable;
    bool vectors = gpu->portable_vectors, tiles = gpu->portable_tiles;
    gpu->portable_vectors = gpu->portable_tiles = false;
    ds4p_status status = check_all(gpu, "fast", runs, &fast, error);
    gpu->portable_vectors = gpu->portable_tiles = true;
    if (status == DS4P_OK) status = check_all(gpu, "portable", runs, &portable, error);
    gpu->portable_vectors = vectors;
    gpu->portable_tiles = tiles;
    TRY(status);
    if (portable.failures)
        advice_add(advice, ADVICE_PROBLEM,
                   "Kernels that have no substitute are wrong on %s. Use --device cpu, and please "
                   "report this.",
                   gpu->info.id);
    else if (fast.failures)
        advice_add(advice, ADVICE_PROBLEM,
                   "Fast kernels are wrong on %s, and the portable ones are right. A run that "
                   "finds the same at start-up uses those, more slowly. Please report this.",
                   gpu->info.id);
    return DS4P_OK;
}

static ds4p_status examine_kernels(ds4p_device *handle, json_t *runs, json_t *advice,
                                   ds4p_error *error) {
    if (!ds4p_device_describe(handle)->is_gpu)
        return examine_cpu(device_of(handle), runs, advice, error);
    TRY(examine_gpu(device_of(handle), runs, advice, error));
    struct device *host;
    TRY(device_open_host(handle, &host, error));
    ds4p_status status = examine_cpu(host, runs, advice, error);
    host->backend->close(host);
    return status;
}

/* ---- Paging ---- */

static ds4p_status fetch_one(ds4p_pager *pager, ds4p_error *error) {
    ds4p_request request = {.size = sizeof request, .ids = &(uint32_t){0}, .count = 1};
    ds4p_lease *lease;
    TRY(ds4p_pager_acquire(pager, &request, &lease, error));
    const ds4p_expert *const *experts;
    uint32_t count;
    ds4p_status status = ds4p_lease_next(lease, NULL, &experts, &count, error);
    ds4p_status released = ds4p_lease_release(lease, NULL, status == DS4P_OK ? error : NULL);
    return status == DS4P_OK ? released : status;
}

static void note_modes(const ds4p_pager *pager, bool of_a_model, json_t *modes, json_t *advice) {
    struct pager_modes used = pager_modes(pager);
    json_object_set_new(modes, "io", json_string(used.io));
    json_object_set_new(modes, "pinned", json_boolean(used.pinned));
    json_object_set_new(modes, "direct_io",
                        of_a_model ? json_boolean(used.direct_io) : json_null());
    for (int kind = 0; kind < FALLBACK_KINDS; kind++) {
        const char *message = fallback_message(used.fallbacks, kind);
        /* The machine's examination has said why a card was passed over. */
        if (message && kind != FALLBACK_OTHER_DEVICE && (of_a_model || kind != FALLBACK_BUFFERED))
            advice_add(advice, ADVICE_NOTE, "%s", message);
    }
}

/* Takes the start of a file for an expert, and brings it to the device as a run would. */
static ds4p_status try_paging(ds4p_device *device, const char *path, json_t *modes, json_t *advice,
                              ds4p_error *error) {
    const char *file = path ? path : process_own_path();
    struct stat status;
    bool is_small =
        stat(file, &status) == 0 && status.st_size > 0 && status.st_size < TRIAL_EXPERT_BYTES;
    ds4p_range ranges[TRIAL_EXPERTS];
    uint64_t bytes = is_small ? (uint64_t)status.st_size : TRIAL_EXPERT_BYTES;
    for (size_t i = 0; i < TRIAL_EXPERTS; i++) ranges[i] = (ds4p_range){.bytes = bytes};
    ds4p_layout layout = {.size = sizeof layout,
                          .paths = &file,
                          .file_count = 1,
                          .layers = 1,
                          .experts = TRIAL_EXPERTS,
                          .top_k = 1,
                          .parts = 1,
                          .ranges = ranges};
    ds4p_pager_options options = {
        .size = sizeof options, .vram_slots = 1, .ram_bytes = TRIAL_RAM_BYTES};
    ds4p_pager *pager;
    TRY(pager_open_for_engine(device, &layout, &options, NULL, true, &pager, error));
    ds4p_status fetched = fetch_one(pager, error);
    if (fetched == DS4P_OK) note_modes(pager, path, modes, advice);
    ds4p_pager_close(pager);
    return fetched;
}

ds4p_status ds4p_device_examine(ds4p_device *device, const char *path, char **json,
                                ds4p_error *error) {
    json_t *runs = json_array(), *modes = json_object(), *advice = json_array();
    ds4p_error cause;
    if (examine_kernels(device, runs, advice, &cause) != DS4P_OK)
        advice_add(advice, ADVICE_PROBLEM, "The kernels could not be checked: %s", cause.message);
    if (try_paging(device, path, modes, advice, &cause) != DS4P_OK)
        advice_add(advice, ADVICE_PROBLEM, "Paging does not work: %s", cause.message);
    json_t *pinning = pinning_examine(device_of(device), advice);
    return report_print(json_pack("{ss so so so* so}", "chosen", ds4p_device_describe(device)->id,
                                  "kernels", runs, "modes", modes, "pinning", pinning, "advice",
                                  advice),
                        json, error);
}
