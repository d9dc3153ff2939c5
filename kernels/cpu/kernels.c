#include "kernels/cpu/kernels.h"

#include "kernels/fault.h"

#include <stdlib.h>
#include <string.h>

device_fault cpu_kernels_choose(const struct cpu_kernels **kernels) {
    const struct {
        const char *name;
        const struct cpu_kernels *kernels;
    } levels[] = {
        {"scalar", &SCALAR_KERNELS}, {"avx2", avx2_kernels()}, {"avx512", avx512_kernels()}};

    const char *cap = getenv("DS4P_CPU_ISA");
    if (!cap || !*cap) cap = "avx512";
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        if (levels[i].kernels) *kernels = levels[i].kernels;
        if (strcmp(cap, levels[i].name) == 0) return NULL;
    }
    return format_fault("DS4P_CPU_ISA is \"%s\"; it may be scalar, avx2 or avx512", cap);
}
