#include "machine/host.h"

#include "base/bounds.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PCI_CLASS_DISPLAY = 0x03, PCI_CLASS_ACCELERATOR = 0x12 };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return NULL;
    return fopen(path, "re");
}

bool host_read_text(const char *folder, const char *name, const char *label,
                    char text[HOST_LINE_BYTES]) {
    FILE *file = open_in(folder, name);
    if (!file) return false;
    char line[HOST_LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, label, strlen(label));
    fclose(file);
    if (!found) return false;
    const char *value = line + strlen(label);
    value += strspn(value, " \t\"");
    snprintf(text, HOST_LINE_BYTES, "%.*s", (int)strcspn(value, "\"\n"), value);
    return true;
}

/* Returns how many were read; "max" and "-1", the two spellings of no limit, are not numbers. */
static int read_numbers(const char *folder, const char *name, const char *label, uint64_t *numbers,
                        int count) {
    char line[HOST_LINE_BYTES];
    bool found = host_read_text(folder, name, label, line);
    int read = 0;
    for (char *text = line; found && read < count; read++) {
        text += strspn(text, " \t");
        if (*text < '0' || *text > '9') break;
        numbers[read] = strtoull(text, &text, 0);
    }
    return read;
}

static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t otherwise) {
    uint64_t number;
    return read_numbers(folder, name, label, &number, 1) ? number : otherwise;
}

/* ---- Cgroups ---- */

/* What one cgroup allows, or UINT64_MAX. */
typedef uint64_t cgroup_limit(const char *folder);

static bool lists_controller(char *list, const char *controller) {
    for (const char *name; (name = strsep(&list, ","));)
        if (!strcmp(name, controller)) return true;
    return false;
}

/* Every ancestor's limit applies. In a container, only the top of the path may exist. */
static uint64_t tightest_along(const char *root, const char *controller, const char *path,
                               cgroup_limit *limit) {
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controller, path);
    if (length >= (int)sizeof folder) return UINT64_MAX;
    char *below_mount = folder + length - strlen(path);
    uint64_t tightest = limit(folder);
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        tightest = smaller(tightest, limit(folder));
    }
    return tightest;
}

/* `controller` names a version 1 hierarchy; "" is version 2's only one. */
static uint64_t tightest_limit(const char *root, const char *controller, cgroup_limit *limit) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file) return UINT64_MAX;
    uint64_t tightest = UINT64_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (path && lists_controller(controllers, controller))
            tightest = smaller(tightest, tightest_along(root, controller, path, limit));
    }
    fclose(file);
    return tightest;
}

/* The page cache counts as used, but gives way. */
static uint64_t memory_left(uint64_t limit, uint64_t used, uint64_t cached) {
    if (limit == UINT64_MAX) return limit;
    return limit - smaller(limit, used - smaller(used, cached));
}

static uint64_t memory_left_v1(const char *folder) {
    return memory_left(read_number(folder, "memory.limit_in_bytes", "", UINT64_MAX),
                       read_number(folder, "memory.usage_in_bytes", "", 0),
                       read_number(folder, "memory.stat", "total_active_file ", 0) +
                           read_number(folder, "memory.stat", "total_inactive_file ", 0));
}

static uint64_t memory_left_v2(const char *folder) {
    return memory_left(smaller(read_number(folder, "memory.max", "", UINT64_MAX),
                               read_number(folder, "memory.high", "", UINT64_MAX)),
                       read_number(folder, "memory.current", "", 0),
                       read_number(folder, "memory.stat", "active_file ", 0) +
                           read_number(folder, "memory.stat", "inactive_file ", 0));
}

static uint64_t cpus_v1(const char *folder) {
    uint64_t quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
    uint64_t period = read_number(folder, "cpu.cfs_period_us", "", 0);
    return quota && period ? quota / period : UINT64_MAX;
}

static uint64_t cpus_v2(const char *folder) {
    uint64_t quota_and_period[2];
    if (read_numbers(folder, "cpu.max", "", quota_and_period, 2) < 2 || !quota_and_period[1])
        return UINT64_MAX;
    return quota_and_period[0] / quota_and_period[1];
}

uint64_t host_available_ram(const char *root) {
    uint64_t free_kib = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
    uint64_t machine = read_number(root, "proc/meminfo", "MemAvailable:", free_kib) * 1024;
    return smaller(machine, smaller(tightest_limit(root, "memory", memory_left_v1),
                                    tightest_limit(root, "", memory_left_v2)));
}

uint32_t host_cpu_quota(const char *root) {
    uint64_t cpus =
        smaller(tightest_limit(root, "cpu", cpus_v1), tightest_limit(root, "", cpus_v2));
    return cpus ? (uint32_t)smaller(cpus, UINT32_MAX) : 1;
}

/* ---- Cards ---- */

int host_access(const char *root, const char *node) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, node);
    return access(path, R_OK | W_OK) == 0 ? 0 : errno;
}

uint32_t host_card_vendor(const char *folder) {
    uint64_t kind = read_number(folder, "class", "", 0) >> 16;
    bool is_card = kind == PCI_CLASS_DISPLAY || kind == PCI_CLASS_ACCELERATOR;
    return is_card ? (uint32_t)read_number(folder, "vendor", "", 0) : 0;
}

bool host_has_card(const char *root, uint32_t vendor) {
    char bus[PATH_MAX / 2];
    snprintf(bus, sizeof bus, "%s/sys/bus/pci/devices", root);
    DIR *devices = opendir(bus);
    if (!devices) return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(devices));) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", bus, entry->d_name);
        found = host_card_vendor(folder) == vendor;
    }
    closedir(devices);
    return found;
}
