/* What the system knows of a card's memory that HIP does not say, and how its drivers behave. The
 * GPU modules call this. A card is named by its PCI address, as in "0000:03:00.0". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Over all processes, the desktop's included. */
struct video_counters {
    uint64_t vram_total, vram_free, gtt_used;
};

/* False under any driver but amdgpu. */
bool video_memory_count(const char *pci_address, struct video_counters *counters);

/* This process's share, which changes as other programs come and go. What is allocated beyond it is
 * granted, and then paged to system memory. */
struct video_budget {
    uint64_t dedicated_bytes;          /* the card's VRAM, or the firmware's carve-out */
    uint64_t budget_bytes, used_bytes; /* on an integrated card, with its part of the host's RAM */
    uint64_t shared_bytes, shared_used_bytes; /* the host's RAM that the card may reach */
};

/* False if the system keeps none, or will not say. */
bool video_memory_budget(const char *pci_address, struct video_budget *budget);

/* A size of 0 is no limit. */
struct video_habits {
    bool keeps_budget;
    bool mistimes_copies; /* by its events */
    bool sleeps_long;     /* the shortest sleep may take a timer's tick */
    uint64_t largest_allocation;
    uint64_t pinnable_bytes;     /* unless a budget's `shared_bytes` tell */
    uint64_t commit_bytes;       /* host_commit_left() */
    const char *hiding_variable; /* lists the cards that HIP is to see */
    const char
        *without_code; /* the way out for a card that was not built for; NULL to build again */
};

struct video_habits video_memory_habits(void);

#ifdef __cplusplus
}
#endif
