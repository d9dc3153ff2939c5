#include "platform/memory.h"

#include <errno.h>
#include <malloc.h>
#include <windows.h>

static void *or_no_memory(void *memory) {
    if (!memory) errno = ENOMEM;
    return memory;
}

void *region_reserve(size_t bytes) {
    return or_no_memory(VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_READWRITE));
}

void region_release(void *region, size_t bytes) {
    (void)bytes;
    if (region) VirtualFree(region, 0, MEM_RELEASE);
}

bool region_commit(void *region, size_t bytes) {
    return or_no_memory(VirtualAlloc(region, bytes, MEM_COMMIT, PAGE_READWRITE)) != NULL;
}

void region_decommit(void *region, size_t bytes) {
    VirtualFree(region, bytes, MEM_DECOMMIT);
}

/* A child inherits no memory, and a crash report holds little but the stacks. */
void region_keep_private(void *region, size_t bytes) {
    (void)region, (void)bytes;
}

void *aligned_allocate(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes ? bytes : 1, alignment);
}

void aligned_free(void *memory) {
    _aligned_free(memory);
}

/* Large pages need a privilege that users do not have. */
void memory_prefer_huge_pages(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}
