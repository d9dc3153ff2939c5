#include "kernels/cpu/kernels.h"

device_fault cpu_kernels_choose(const struct cpu_kernels **kernels) {
    *kernels = &SCALAR_KERNELS;
    return NULL;
}
