#include "kernels/cpu/errand.h"

#include "kernels/cpu/counter.h"
#include "kernels/cpu/device.h"

static void run_errand(void *context) {
    struct cpu_device *cpu = context;
    for (uint32_t i = 0; i < cpu->errand.count; i++)
        cpu_execute(cpu->pool, cpu->kernels, &cpu->errand.ops[i]);
    cpu->errand.ended = monotonic_seconds();
}

void cpu_errand_start(struct device *device, const struct op *ops, uint32_t count) {
    struct cpu_device *cpu = (struct cpu_device *)device;
    cpu->errand = (struct errand){ops, count, .started = monotonic_seconds()};
    pool_delegate(cpu->pool, run_errand, cpu);
}

bool cpu_errand_is_done(const struct device *device) {
    return !pool_has_delegated(((const struct cpu_device *)device)->pool);
}

double cpu_errand_join(struct device *device) {
    struct cpu_device *cpu = (struct cpu_device *)device;
    pool_join(cpu->pool);
    return cpu->errand.ended - cpu->errand.started;
}
