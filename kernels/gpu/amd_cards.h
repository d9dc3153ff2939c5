/* What is known of AMD's cards apart from HIP: their names, and what amdgpu says of their memory.
 */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* `words` are separated by spaces. A feature, as in gfx942:xnack-, is no part of a word. */
static inline bool lists_word(const char *words, const char *word) {
    for (const char *at = words; *word && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && strchr(" :", at[strlen(word)])) return true;
    return false;
}

/* Before ROCm 6.1, HIP calls these discrete. */
static inline bool is_apu(const char *architecture) {
    return lists_word("gfx902 gfx909 gfx90c gfx1013 gfx1033 gfx1035 gfx1036 gfx1103 gfx1150 "
                      "gfx1151 gfx1152 gfx1153",
                      architecture);
}

static inline bool has_code_for(const char *targets, const char *architecture) {
    static const struct {
        const char *prefix, *target;
    } families[] = {{"gfx90", "gfx9-generic"},     {"gfx94", "gfx9-4-generic"},
                    {"gfx95", "gfx9-4-generic"},   {"gfx101", "gfx10-1-generic"},
                    {"gfx103", "gfx10-3-generic"}, {"gfx11", "gfx11-generic"},
                    {"gfx12", "gfx12-generic"}};
    for (auto family : families)
        if (strncmp(architecture, family.prefix, strlen(family.prefix)) == 0 &&
            lists_word(targets, family.target))
            return true;
    return lists_word(targets, architecture);
}

/* Over all processes, the desktop's included. */
struct amdgpu_memory {
    uint64_t vram_total, vram_free, gtt_used;
};

static inline bool read_amdgpu_number(const char *pci_address, const char *name, uint64_t *value) {
    char path[96];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/mem_info_%s", pci_address, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool found = fscanf(file, "%" SCNu64, value) == 1;
    fclose(file);
    return found;
}

/* False under any other driver. */
static inline bool read_amdgpu_memory(const char *pci_address, amdgpu_memory *memory) {
    uint64_t used = 0;
    if (!read_amdgpu_number(pci_address, "vram_total", &memory->vram_total) ||
        !read_amdgpu_number(pci_address, "vram_used", &used) ||
        !read_amdgpu_number(pci_address, "gtt_used", &memory->gtt_used))
        return false;
    memory->vram_free = used < memory->vram_total ? memory->vram_total - used : 0;
    return true;
}
