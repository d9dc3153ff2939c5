/* Describing and opening the CPU, and accounting for its memory. */
#include "kernels/cpu/device.h"

#include "kernels/fault.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* An allocation's size is kept this far before it. */
enum { ALIGNMENT = 256 };

/* Finds the line "KEY: value" in a file of /proc. */
static bool read_field(const char *path, const char *key, char *value, size_t size) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char line[256];
    const char *colon = NULL;
    while (!colon && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) colon = strchr(line, ':');
    fclose(file);
    if (!colon) return false;
    const char *text = colon + 1 + strspn(colon + 1, " \t");
    snprintf(value, size, "%.*s", (int)strcspn(text, "\n"), text);
    return true;
}

static uint64_t page_bytes(int which) {
    return (uint64_t)sysconf(which) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static uint64_t available_bytes(void) {
    char kibibytes[32];
    if (!read_field("/proc/meminfo", "MemAvailable", kibibytes, sizeof kibibytes))
        return page_bytes(_SC_AVPHYS_PAGES);
    return strtoull(kibibytes, NULL, 10) * 1024;
}

static uint32_t usable_threads(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (uint32_t)CPU_COUNT(&allowed);
    return (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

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
        .processors = usable_threads(),
        .total_bytes = page_bytes(_SC_PHYS_PAGES),
        .free_bytes = available_bytes(),
    };
    read_field("/proc/cpuinfo", "model name", info->name, sizeof info->name);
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
                                    .free_bytes = available_bytes()};
    return NULL;
}

static device_fault allocate(size_t header, size_t bytes, void **memory) {
    if (bytes <= PTRDIFF_MAX - header && posix_memalign(memory, ALIGNMENT, header + bytes) == 0)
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
    free(header);
}

static device_fault alloc_shared(struct device *device, size_t bytes, void **memory) {
    (void)device;
    return allocate(0, bytes, memory);
}

static void free_shared(struct device *device, void *memory) {
    (void)device;
    free(memory);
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
