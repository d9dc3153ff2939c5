/* Finding a backend. GPU backends are modules, so that one program runs with or without a vendor's
 * libraries. A module that loads stays loaded: those libraries do not survive unloading. */
#include "kernels/fault.h"
#include "platform/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static device_fault load_module(const char *path, const char *vendor,
                                const struct backend **backend) {
    char why[1024];
    void *module = module_load(path, vendor, why, sizeof why);
    if (!module) return format_fault("cannot load %s: %s", path, why);
    const struct backend *(*entry)(void) =
        (const struct backend *(*)(void))module_find(module, "ds4p_backend");
    if (!entry || entry()->abi != BACKEND_ABI)
        return format_fault("%s comes from another build; build it again", path);
    *backend = entry();
    return NULL;
}

device_fault backend_load(enum device_kind kind, const struct backend **backend, bool *built) {
    *built = kind == DEVICE_CPU;
    if (kind == DEVICE_CPU) {
        *backend = cpu_backend();
        return NULL;
    }
    const char *vendor = kind == DEVICE_HIP ? "hip" : "cuda";
    /* In a build folder; installed, from a library; installed, from the program. */
    static const char *const places[] = {"", "/ds4-pager", ("/" MODULES_FROM_PROGRAM)};
    size_t place_count = 1;
    char name[32], own[MODULE_FOLDER_BYTES], path[2 * MODULE_FOLDER_BYTES];
    snprintf(name, sizeof name, "libds4pager-%s%s", vendor, module_suffix());
    const char *folder = getenv("DS4P_MODULE_PATH");
    if (!folder || !*folder) {
        if (!module_own_folder(own))
            return "cannot tell where the GPU modules are; set DS4P_MODULE_PATH";
        folder = own;
        place_count = sizeof places / sizeof *places;
    }
    for (size_t i = 0; i < place_count; i++) {
        snprintf(path, sizeof path, "%s%s/%s", folder, places[i], name);
        *built = access(path, F_OK) == 0;
        if (*built) return load_module(path, vendor, backend);
    }
    return format_fault("%s/%s was not built", folder, name);
}
