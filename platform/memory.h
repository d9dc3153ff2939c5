/* Host memory that malloc() does not give. platform/hardware.h says how much there is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whole pages of addresses, to be committed before use. NULL, with errno, if there are none. */
void *region_reserve(size_t bytes);
void region_release(void *region, size_t bytes);

/* Makes the region usable, and zero where it was not. False, with errno, if the system will not
 * promise so much. */
bool region_commit(void *region, size_t bytes);

/* Gives its pages back, and keeps the addresses. */
void region_decommit(void *region, size_t bytes);

/* Keeps a region out of core dumps and child processes. */
void region_keep_private(void *region, size_t bytes);

/* `alignment` is a power of two. NULL if memory ran out. free() cannot take it. */
void *aligned_allocate(size_t alignment, size_t bytes);
void aligned_free(void *memory);

/* A hint, which regions have had already. */
void memory_prefer_huge_pages(void *memory, size_t bytes);
