#include "platform/hardware.h"

#include "platform/linux/facts.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

static uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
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
    FILE *file = fact_open(root, "proc/self/cgroup");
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
    return memory_left(fact_number(folder, "memory.limit_in_bytes", "", UINT64_MAX),
                       fact_number(folder, "memory.usage_in_bytes", "", 0),
                       fact_number(folder, "memory.stat", "total_active_file ", 0) +
                           fact_number(folder, "memory.stat", "total_inactive_file ", 0));
}

static uint64_t memory_left_v2(const char *folder) {
    return memory_left(smaller(fact_number(folder, "memory.max", "", UINT64_MAX),
                               fact_number(folder, "memory.high", "", UINT64_MAX)),
                       fact_number(folder, "memory.current", "", 0),
                       fact_number(folder, "memory.stat", "active_file ", 0) +
                           fact_number(folder, "memory.stat", "inactive_file ", 0));
}

static uint64_t cpus_v1(const char *folder) {
    uint64_t quota = fact_number(folder, "cpu.cfs_quota_us", "", 0);
    uint64_t period = fact_number(folder, "cpu.cfs_period_us", "", 0);
    return quota && period ? quota / period : UINT64_MAX;
}

static uint64_t cpus_v2(const char *folder) {
    uint64_t quota_and_period[2];
    if (fact_numbers(folder, "cpu.max", "", quota_and_period, 2) < 2 || !quota_and_period[1])
        return UINT64_MAX;
    return quota_and_period[0] / quota_and_period[1];
}

/* ---- Processors ---- */

void host_processor_name(char *name, size_t size) {
    char text[FACT_BYTES];
    if (fact_text("", "proc/cpuinfo", "model name", text))
        snprintf(name, size, "%s", text + strspn(text, ": \t"));
}

uint32_t host_threads(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (uint32_t)CPU_COUNT(&allowed);
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (uint32_t)online : 1;
}

uint32_t host_cpu_quota(const char *root) {
    uint64_t cpus =
        smaller(tightest_limit(root, "cpu", cpus_v1), tightest_limit(root, "", cpus_v2));
    return cpus ? (uint32_t)smaller(cpus, UINT32_MAX) : 1;
}

/* ---- Memory ---- */

static uint64_t meminfo_bytes(const char *root, const char *label, int pages_otherwise) {
    uint64_t kibibytes;
    if (fact_numbers(root, "proc/meminfo", label, &kibibytes, 1)) return kibibytes * 1024;
    return (uint64_t)sysconf(pages_otherwise) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t host_total_ram(const char *root) {
    return meminfo_bytes(root, "MemTotal:", _SC_PHYS_PAGES);
}

uint64_t host_unused_ram(const char *root) {
    return meminfo_bytes(root, "MemAvailable:", _SC_AVPHYS_PAGES);
}

uint64_t host_available_ram(const char *root) {
    return smaller(host_unused_ram(root), smaller(tightest_limit(root, "memory", memory_left_v1),
                                                  tightest_limit(root, "", memory_left_v2)));
}

uint64_t host_commit_left(const char *root) {
    (void)root;
    return UINT64_MAX;
}

/* ---- The system ---- */

struct host_system host_describe(const char *root) {
    struct utsname names = {0};
    uname(&names);
    struct rlimit memlock = {0};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    glob_t nodes = fact_find(root, "/sys/devices/system/node/node[0-9]*");
    struct host_system system = {
        .family = "Linux",
        .numa_nodes = nodes.gl_pathc ? (uint32_t)nodes.gl_pathc : 1,
        .memlock_bytes = memlock.rlim_cur == RLIM_INFINITY ? UINT64_MAX : memlock.rlim_cur,
        .commit_limit_bytes = UINT64_MAX,
        .privileged = geteuid() == 0};
    globfree(&nodes);
    fact_text(root, "etc/os-release", "PRETTY_NAME=", system.distribution);
    snprintf(system.kernel, sizeof system.kernel, "%s", names.release);
    return system;
}
