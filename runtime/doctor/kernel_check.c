#include "runtime/doctor/kernel_check.h"

#include "base/error.h"
#include "machine/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_tally_add(struct check_tally *tally, const struct check_result *result) {
    tally->cases++;
    if (result->passed) return;
    if (!tally->failures++) tally->first_failure = *result;
    tally->vectors_failed |= result->substitute == SUBSTITUTE_VECTORS;
    tally->tiles_failed |= result->substitute == SUBSTITUTE_TILES;
}

/* Puts a GPU on its portable kernels wherever those may mend the failures. True if it changed. */
static bool substitute_kernels(const struct check_tally *tally, struct device *device) {
    bool vectors = tally->vectors_failed && !device->portable_vectors;
    bool tiles = tally->tiles_failed && !device->portable_tiles;
    if (device->info.kind == DEVICE_CPU) return false;
    if (vectors) device->portable_vectors = true;
    if (tiles) device->portable_tiles = true;
    return vectors || tiles;
}

static void on_result(void *tally, const struct check_result *result) {
    check_tally_add(tally, result);
}

static ds4p_status check_quickly(struct device *device, const struct model_file *file,
                                 struct check_tally *tally, ds4p_error *error) {
    *tally = (struct check_tally){0};
    struct check_scope scope = {.quick = true, .on_result = on_result, .user = tally};
    for (size_t i = 0; i < file->tensor_count; i++) {
        scope.types |= UINT64_C(1) << file->tensors[i].type;
        scope.planar |= file->tensors[i].planar.values || type_info(file->tensors[i].type)->planar;
    }
    return check_device(check_kernels(device, &scope), error);
}

ds4p_status kernels_vouch_for(ds4p_device *handle, const struct model_file *file,
                              ds4p_error *error) {
    struct device *device = device_of(handle);
    const char *setting = getenv("DS4P_KERNEL_CHECK");
    if (device->info.kind == DEVICE_CPU || (setting && strcmp(setting, "off") == 0)) return DS4P_OK;

    struct check_tally tally;
    TRY(check_quickly(device, file, &tally, error));
    if (substitute_kernels(&tally, device)) {
        char cause[512];
        snprintf(cause, sizeof cause, "a fast kernel failed its check on %s (%s: %s)",
                 device->info.id, tally.first_failure.name, tally.first_failure.flaw);
        device_note_portable(handle, cause);
        TRY(check_quickly(device, file, &tally, error));
    }
    if (!tally.failures) return DS4P_OK;
    return fail(error, DS4P_DEVICE,
                "even the portable kernels fail their check on %s (%s: %s). Use --device cpu, and "
                "please report this with the output of `ds4-pager doctor`.",
                device->info.id, tally.first_failure.name, tally.first_failure.flaw);
}
