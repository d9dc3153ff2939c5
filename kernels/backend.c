/* Finding a backend. GPU backends are modules, so that one program runs with or without a vendor's
 * libraries. A module that loads stays loaded: those libraries do not survive unloading. */
#include "kernels/fault.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The folder of the program or shared library that holds this code. */
static bool find_own_folder(char folder[PATH_MAX]) {
    static const char anchor = 0;
    Dl_info symbol;
    struct link_map *object = NULL;
    bool in_library =
        dladdr1(&anchor, &symbol, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    if (!realpath(in_library ? object->l_name : "/proc/self/exe", folder)) return false;
    char *slash = strrchr(folder, '/');
    if (slash) *slash = '\0';
    return true;
}

static device_fault load_module(const char *path, const struct backend **backend) {
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module) return format_fault("cannot load %s: %s", path, dlerror());
    const struct backend *(*entry)(void) =
        (const struct backend *(*)(void))dlsym(module, "ds4p_backend");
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
    char own[PATH_MAX], path[2 * PATH_MAX];
    const char *folder = getenv("DS4P_MODULE_PATH");
    if (!folder || !*folder) {
        if (!find_own_folder(own))
            return "cannot tell where the GPU modules are; set DS4P_MODULE_PATH";
        folder = own;
        place_count = sizeof places / sizeof *places;
    }
    for (size_t i = 0; i < place_count; i++) {
        snprintf(path, sizeof path, "%s%s/libds4pager-%s.so", folder, places[i], vendor);
        *built = access(path, F_OK) == 0;
        if (*built) return load_module(path, backend);
    }
    return format_fault("%s/libds4pager-%s.so was not built", folder, vendor);
}
