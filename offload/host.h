/* What Linux says of this machine and of this process's share of it.
 *
 * `root` is put before every path in /proc and /sys: "" for the real ones. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PCI_VENDOR_AMD = 0x1002, PCI_VENDOR_NVIDIA = 0x10de };

/* Bytes that can be taken without swapping or passing a cgroup's limit. */
uint64_t host_available_ram(const char *root);

/* The tightest cgroup quota in whole CPUs, at least 1; UINT32_MAX if there is none. */
uint32_t host_cpu_quota(const char *root);

/* 0 if this process may read and write the device node, else an errno. */
int host_access(const char *root, const char *node);

bool host_has_card(const char *root, uint32_t vendor);
