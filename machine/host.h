/* What Linux says of this machine and of this process's share of it.
 *
 * `root` is put before every path in /proc and /sys: "" for the real ones. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PCI_VENDOR_AMD = 0x1002, PCI_VENDOR_NVIDIA = 0x10de };

enum { HOST_LINE_BYTES = 256 };

/* What follows `label` on the first line of a file that starts with it, without quotes. */
bool host_read_text(const char *folder, const char *name, const char *label,
                    char text[HOST_LINE_BYTES]);

/* Bytes that can be taken without swapping or passing a cgroup's limit. */
uint64_t host_available_ram(const char *root);

/* The tightest cgroup quota in whole CPUs, at least 1; UINT32_MAX if there is none. */
uint32_t host_cpu_quota(const char *root);

/* 0 if this process may read and write the device node, else an errno. */
int host_access(const char *root, const char *node);

/* Of a folder in /sys/bus/pci/devices; 0 unless it is a card's. */
uint32_t host_card_vendor(const char *folder);

bool host_has_card(const char *root, uint32_t vendor);
