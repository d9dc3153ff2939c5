#include "platform/video_memory.h"

#include "platform/hardware.h"
#include "platform/windows/adapters.h"

#include <stdio.h>

bool video_memory_count(const char *pci_address, struct video_counters *counters) {
    (void)pci_address, (void)counters;
    return false;
}

static const struct adapter *adapter_at(const char *pci_address) {
    unsigned bus, device;
    if (sscanf(pci_address, "%*x:%x:%x", &bus, &device) != 2) return NULL;
    for (const struct adapter *adapter = adapters_list(); adapter->handle; adapter++)
        if (adapter->is_placed && adapter->place.bus == bus && adapter->place.device == device)
            return adapter;
    return NULL;
}

static bool ask(const struct adapter *adapter, DXGI_MEMORY_SEGMENT_GROUP group,
                DXGI_QUERY_VIDEO_MEMORY_INFO *answer) {
    return SUCCEEDED(IDXGIAdapter3_QueryVideoMemoryInfo(adapter->handle, 0, group, answer));
}

bool video_memory_budget(const char *pci_address, struct video_budget *budget) {
    const struct adapter *adapter = adapter_at(pci_address);
    DXGI_QUERY_VIDEO_MEMORY_INFO local, other;
    if (!adapter || !ask(adapter, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &local) || !local.Budget ||
        !ask(adapter, DXGI_MEMORY_SEGMENT_GROUP_NON_LOCAL, &other))
        return false;
    /* All of an integrated card's memory may be in the first group. */
    *budget = (struct video_budget){
        .dedicated_bytes = adapter->description.DedicatedVideoMemory,
        .budget_bytes = local.Budget,
        .used_bytes = local.CurrentUsage,
        .shared_bytes = other.Budget ? other.Budget : adapter->description.SharedSystemMemory,
        .shared_used_bytes = other.CurrentUsage};
    return true;
}

/* As others report them: see docs/windows.md. */
struct video_habits video_memory_habits(void) {
    uint64_t commit = host_commit_left("");
    return (struct video_habits){.keeps_budget = true,
                                 .mistimes_copies = true,
                                 .sleeps_long = true,
                                 .largest_allocation = UINT64_C(4) << 30,
                                 .pinnable_bytes = host_total_ram("") / 2,
                                 .commit_bytes = commit ? commit : 1,
                                 .hiding_variable = "HIP_VISIBLE_DEVICES",
                                 .without_code = "Use --device cpu, and please report that card"};
}
