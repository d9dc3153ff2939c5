#include "platform/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

void *region_reserve(size_t bytes) {
    void *region = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) return NULL;
    memory_prefer_huge_pages(region, bytes);
    return region;
}

void region_release(void *region, size_t bytes) {
    if (region) munmap(region, bytes);
}

/* A page comes when it is first touched. */
bool region_commit(void *region, size_t bytes) {
    (void)region, (void)bytes;
    return true;
}

void region_decommit(void *region, size_t bytes) {
    madvise(region, bytes, MADV_DONTNEED);
}

void region_keep_private(void *region, size_t bytes) {
    madvise(region, bytes, MADV_DONTDUMP);
    madvise(region, bytes, MADV_DONTFORK);
}

void *aligned_allocate(size_t alignment, size_t bytes) {
    void *memory;
    if (alignment < sizeof memory) alignment = sizeof memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

void aligned_free(void *memory) {
    free(memory);
}

void memory_prefer_huge_pages(void *memory, size_t bytes) {
    madvise(memory, bytes, MADV_HUGEPAGE);
}
