/* Each GPU module has its own copy of this, and nothing else of the platform layer. */
#include "platform/video_memory.h"

#include <inttypes.h>
#include <stdio.h>

static bool read_amdgpu_number(const char *pci_address, const char *name, uint64_t *value) {
    char path[96];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/mem_info_%s", pci_address, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool found = fscanf(file, "%" SCNu64, value) == 1;
    fclose(file);
    return found;
}

bool video_memory_count(const char *pci_address, struct video_counters *counters) {
    uint64_t used = 0;
    if (!read_amdgpu_number(pci_address, "vram_total", &counters->vram_total) ||
        !read_amdgpu_number(pci_address, "vram_used", &used) ||
        !read_amdgpu_number(pci_address, "gtt_used", &counters->gtt_used))
        return false;
    counters->vram_free = used < counters->vram_total ? counters->vram_total - used : 0;
    return true;
}

bool video_memory_budget(const char *pci_address, struct video_budget *budget) {
    (void)pci_address, (void)budget;
    return false;
}

struct video_habits video_memory_habits(void) {
    return (struct video_habits){.hiding_variable = "ROCR_VISIBLE_DEVICES"};
}
