#include "platform/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(MODULE_FOLDER_BYTES >= PATH_MAX, "realpath() fills that many");

const char *module_suffix(void) {
    return ".so";
}

bool module_own_folder(char folder[MODULE_FOLDER_BYTES]) {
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

void *module_load(const char *path, const char *vendor, char *why, size_t size) {
    (void)vendor; /* the module names its runtime */
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module) snprintf(why, size, "%s", dlerror());
    return module;
}

module_function module_find(void *module, const char *name) {
    return (module_function)dlsym(module, name);
}
