/* Describing and opening the CPU, and accounting for its memory. */
#include "kernels/cpu/device.h"

#include "kernels/fault.h"
#include "platform/hardware.h"
#include "platform/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An allocation's size is kept this far before it. */
enum { ALIGNMENT = 256 };

static device_fault count(uint32_t *devices) {
    *devices = 1;
    return NULL;
}

static device_fault inspect(uint32_t index, struct device_info *info,
                            const struct cpu_kernels **kernels) {
    if (index != 0) return format_fault("there is no CPU device %u, only device 0", index);
    device_fault fault = cpu_kernels_choose(kernels);
    if (fault) return fault;
    *info = (struct device_info){
        .kind = DEVICE_CPU,
        .id = "cpu",
        .name = "CPU",
        .integrated = true,
        .processors = host_threads(),
        .total_bytes = host_total_ram(""),
        .free_bytes = host_unused_ram(""),
    };
    host_processor_name(info->name, sizeof info->name);
    snprintf(info->architecture, sizeof info->architecture, "%s", (*kernels)->name);
    return NULL;
}

static device_fault describe(uint32_t index, struct device_info *info) {
    const struct cpu_kernels *kernels;
    return inspect(index, info, &kernels);
}

static device_fault open_device(uint32_t index, const struct device_settings *settings,
                                struct device **device) {
    struct cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return "out of memory for a device";
    cpu->device.backend = cpu_backend();
    if (settings) cpu->settings = *settings;
    device_fault fault = inspect(index, &cpu->device.info, &cpu->kernels);
    if (!fault && !(cpu->pool = pool_create(&cpu->settings)))
        fault = format_fault("cannot start %u threads: %s", cpu->settings.threads, strerror(errno));
    if (fault)
        free(cpu);
    else
        *device = &cpu->device;
    return fault;
}

static void close_device(struct device *device) {
    if (!device) return;
    pool_destroy(((struct cpu_device *)device)->pool);
    free(device);
}

static device_fault usage(struct device *device, struct device_usage *result) {
    struct cpu_device *cpu = (struct cpu_device *)device;
    *result = (struct device_usage){.allocated_bytes = cpu->allocated_bytes,
                                    .peak_allocated_bytes = cpu->peak_allocated_bytes,
                                    .free_bytes = host_unused_ram("")};
    return NULL;
}

static device_fault allocate(size_t header, size_t bytes, void **memory) {
    if (bytes <= PTRDIFF_MAX - header && (*memory = aligned_allocate(ALIGNMENT, header + bytes)))
        return NULL;
    return format_fault("out of memory for %zu bytes", bytes);
}

static device_fault alloc_device(struct device *device, size_t bytes, void **memory) {
    void *header = NULL;
    device_fault fault = allocate(ALIGNMENT, bytes, &header);
    if (!header) return fault;
    *(size_t *)header = bytes;
    *memory = (uint8_t *)header + ALIGNMENT;

    struct cpu_device *cpu = (struct cpu_device *)device;
    uint64_t now = atomic_fetch_add(&cpu->allocated_bytes, bytes) + bytes;
    uint64_t peak = cpu->peak_allocated_bytes;
    while (peak < now && !atomic_compare_exchange_weak(&cpu->peak_allocated_bytes, &peak, now)) {
    }
    return NULL;
}

static void free_device(struct device *device, void *memory) {
    if (!memory) return;
    void *header = (uint8_t *)memory - ALIGNMENT;
    atomic_fetch_sub(&((struct cpu_device *)device)->allocated_bytes, *(size_t *)header);
    aligned_free(header);
}

static device_fault alloc_shared(struct device *device, size_t bytes, void **memory) {
    (void)device;
    return allocate(0, bytes, memory);
}

static void free_shared(struct device *device, void *memory) {
    (void)device;
    aligned_free(memory);
}

/* The CPU copies from any page. */
static device_fault pin(struct device *device, void *memory, size_t bytes) {
    (void)device, (void)memory, (void)bytes;
    return NULL;
}

static void unpin(struct device *device, void *memory) {
    (void)device, (void)memory;
}

const struct backend *cpu_backend(void) {
    static const struct backend backend = {
        .abi = BACKEND_ABI,
        .count = count,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .usage = usage,
        .alloc = alloc_device,
        .free = free_device,
        .alloc_shared = alloc_shared,
        .free_shared = free_shared,
        .pin = pin,
        .unpin = unpin,
        .stream_create = cpu_stream_create,
        .stream_destroy = cpu_stream_destroy,
        .stream_wait = cpu_stream_wait,
        .stream_sync = cpu_stream_sync,
        .event_create = cpu_event_create,
        .event_destroy = cpu_event_destroy,
        .event_record = cpu_event_record,
        .event_query = cpu_event_query,
        .event_sync = cpu_event_sync,
        .event_seconds = cpu_event_seconds,
        .copy = cpu_copy,
        .zero = cpu_zero,
        .launch = cpu_launch,
    };
    return &backend;
}
