/* What the system says of this machine, and of this process's share of it.
 *
 * On Linux, `root` is put before every path in /proc and /sys: "" for the real ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Leaves `name` as it is if the system does not say. */
void host_processor_name(char *name, size_t size);

/* The logical processors that this process may run on; at least 1. */
uint32_t host_threads(void);

/* The tightest quota of a cgroup or a job in whole CPUs, at least 1; UINT32_MAX if there is none.
 */
uint32_t host_cpu_quota(const char *root);

uint64_t host_total_ram(const char *root);

/* Bytes that the machine can give without swapping, whatever this process's limits. */
uint64_t host_unused_ram(const char *root);

/* Bytes that can be taken without swapping or passing a limit. */
uint64_t host_available_ram(const char *root);

/* Where memory is promised only as far as RAM and the page file could hold it, how much more can
 * be; else UINT64_MAX. What is allocated on a card then counts too, since it may be paged out. */
uint64_t host_commit_left(const char *root);

struct host_system {
    const char *family;                  /* "Linux" or "Windows" */
    char distribution[256], kernel[256]; /* empty if unknown */
    uint32_t numa_nodes;
    uint64_t memlock_bytes, commit_limit_bytes; /* UINT64_MAX if there is no such limit */
    bool privileged;
};

struct host_system host_describe(const char *root);
